/* The leader's work: taking in a round's updates, and making a candidate of them. */
#pragma once

#include "federation/method.h"

struct aggregation {
    struct chain *chain;
    struct strategy_options strategy;
    struct asker asker;
    struct intake intake;
    int64_t next_id;
    size_t next_late;                  /* In the chain's backlog. */
    const struct contribution *chosen; /* Of a candidate, if the strategy picks one update. */
    json_t *arrived; /* Once there is a candidate: the intake's members, and any outliers. */
};

/* The chain has started. Release whether it succeeds or not. */
bool aggregation_start(struct aggregation *self, struct chain *chain, struct own_rule own_rule,
                       struct asker asker, struct error *err);
void aggregation_release(struct aggregation *self);
void aggregation_reset(struct aggregation *self);

/* Takes in delivered updates, in id order: up to the first gap, or with `closing` all of them, late
 * ones too. One that proves bad no longer counts as delivered. */
bool aggregation_accumulate(struct aggregation *self, bool closing, struct error *err);

/* Makes the candidate in the chain's spare model, without the outliers; if that has no room, only
 * its metadata. ERROR_STALE if a file had to be read again, and had changed. */
bool aggregation_finish(struct aggregation *self, struct error *err);

/* As chain_append(). */
bool aggregation_commit(struct aggregation *self, struct error *err);
