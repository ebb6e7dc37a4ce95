/* Takes our ids through the stages of secure aggregation, once their updates are in the outbox.
 * Everything follows from the directory and the ledger, so a member can resume at any point. */
#pragma once

#include "federation/masked_messages.h"

struct masking {
    struct chain *chain;
    const struct outbox *outbox;
    struct transcript transcript;
    size_t at_move;           /* Of the chain, when the transcript was begun. */
    bool *expected, *arrived; /* For each id. */
    bool has_told_way_on;

    /* The latest listing. */
    bool is_there[STAGES][MAX_MASKED_WORKERS];
    int64_t latest_attempt, latest_id;

    /* Of our ids, in this attempt. */
    enum speech outcome[MAX_MASKED_WORKERS];
    bool has_checked_keys[MAX_MASKED_WORKERS];
};

/* Release whether it succeeds or not. That also accepts one that is all zeros. */
bool masking_start(struct masking *self, struct chain *chain, const struct outbox *outbox,
                   struct error *err);
void masking_release(struct masking *self);

/* Reads everything afresh at the next poll. */
void masking_forget(struct masking *self);

enum masking_turn {
    MASKING_WAITED,
    MASKING_LACKS_UPDATE, /* One of our ids has to train the round again. */
    MASKING_COMPLETE,     /* The transcript is. The chain's `delivered` has its survivors. */
    MASKING_FAILED,
};

enum masking_turn masking_poll(struct masking *self, struct wait *wait, bool surveys,
                               struct error *err);
