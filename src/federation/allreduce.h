/* Averaging inside a round, without a leader: each worker publishes a message and reads those it
 * needs. Messages are removed as soon as all have read them, so a restarted worker cannot catch up.
 * It opens a new *attempt* at the round instead, which everyone joins from the round's start. */
#pragma once

#include "federation/chain.h"

struct allreduce {
    struct chain *chain;
    int64_t attempt, sequence, oldest_kept;
    bool has_sent, spoiled; /* Spoiled: a message of this attempt was lost. */
    int64_t *latest;        /* The newest sequence number seen from each id. */
    bool *arrived;
    struct bytes sums, incoming;
};

/* Release whether it succeeds or not. */
bool allreduce_start(struct allreduce *self, struct chain *chain, struct error *err);
void allreduce_release(struct allreduce *self);

bool allreduce_begin_round(struct allreduce *self, struct error *err);

/* Replaces `values` by their mean over the ids in `sources`, unless the round has to be abandoned.
 * Every worker must make the same sequence of calls, with the same counts. */
bool allreduce_mean(struct allreduce *self, const bool *sources, float *values, size_t count,
                    bool *abandoned, struct error *err);

/* Whether another worker has begun the round again. */
bool allreduce_is_restarted(struct allreduce *self, bool *restarted, struct error *err);
