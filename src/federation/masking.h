/* Takes our ids through the phases of secure aggregation, once their updates are in the write-ahead
 * log. Everything follows from the directory and the ledger, so a member can resume at any point.
 */
#pragma once

#include "federation/masked_messages.h"
#include "federation/waiter.h"

struct masking {
    struct waiter *waiter;
    const struct write_ahead_log *wal;
    const bool *sampled;
    struct transcript transcript;
    bool *expected, *arrived; /* For each id. */
    bool has_told_way_on;

    /* The latest listing. */
    bool is_there[PHASES][MAX_MASKED_WORKERS];
    int64_t latest_attempt, latest_id;

    /* Of our ids, in this attempt. */
    enum send_result outcome[MAX_MASKED_WORKERS];
    bool has_checked_keys[MAX_MASKED_WORKERS];
};

/* Release whether it succeeds or not. That also accepts one that is all zeros. */
bool masking_start(struct masking *self, struct waiter *waiter, const struct write_ahead_log *wal,
                   const bool *sampled, struct error *err);
void masking_release(struct masking *self);

/* Reads everything afresh at the next poll. */
void masking_forget(struct masking *self);

/* Once the transcript is complete, `arrived` has its survivors. */
enum inputs masking_poll(struct masking *self, struct wait *wait, bool lists, struct error *err);
