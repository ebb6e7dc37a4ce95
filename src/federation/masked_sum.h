/* A masked sum of counts alone, apart from any round, among the ids that the next round would draw.
 */
#pragma once

#include "federation/federation.h"

/* It must not move. It borrows the federation's masking. */
struct masked_sum {
    struct federation *federation;
    struct run run;
    struct pipeline pipeline; /* For a model without tensors. */
    struct write_ahead_log wal;
    struct intake intake; /* Its `counts` are the result. */
};

/* `purpose` names it, in messages too. Release whether it succeeds or not. */
bool masked_sum_start(struct masked_sum *self, struct federation *federation, const char *purpose,
                      struct error *err);
void masked_sum_release(struct masked_sum *self);

/* Each of our ids that is drawn has to, if only with no counts. Its first offer stands. */
bool masked_sum_offer(struct masked_sum *self, int64_t id, struct checkpoint *counts,
                      struct error *err);

/* Sets `*done` once there is a result, and pauses until then. `wait` starts as {""}. */
bool masked_sum_poll(struct masked_sum *self, struct wait *wait, bool *done, struct error *err);
