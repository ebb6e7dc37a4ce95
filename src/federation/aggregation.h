/* The leader's work: checking a round's updates, and aggregating them into a candidate. */
#pragma once

#include "aggregate/aggregator.h"
#include "federation/chain.h"
#include "federation/incidents.h"
#include "federation/screening.h"
#include "federation/transcript.h"
#include "update/partial_sum.h"
#include "update/transform.h"

struct aggregation {
    struct chain *chain;
    const struct config *config;
    struct codec *codec;
    struct strategy_options strategy;
    struct aggregator *models; /* NULL if the updates are read again to be combined. */
    struct aggregator *state_deltas;
    struct checkpoint *state_delta;
    struct checkpoint
        *base; /* Under async_buffer: room for the model that a late update began from. */
    struct checkpoint *sum; /* Under partial_sums: room for one. Borrowed. */
    int64_t next_id, samples;
    size_t next_late;                   /* In the chain's backlog. */
    struct contribution *contributions; /* For each id. */
    json_t *contributors;
    struct extremes change; /* Of the update that is being added. */
    struct bytes measured;  /* A measured_update for each that has come in. */
    json_t *kept;   /* While they are summed again, without outliers: the contributors to be. */
    json_t *scores; /* The contributors' for the parent, where they sent any. */
    json_t *notes;  /* What the updates say about the model, which its parent may not. */
};

/* The chain has started. `state_delta` gives a layout. Release whether it succeeds or not. */
bool aggregation_start(struct aggregation *self, struct chain *chain,
                       struct strategy_options strategy, struct codec *codec,
                       const struct checkpoint *state_delta, struct checkpoint *sum,
                       struct error *err);
void aggregation_release(struct aggregation *self);
void aggregation_reset(struct aggregation *self);

/* Adds delivered updates to the sum: up to the first gap, or with `closing` all of them, late ones
 * too. One that proves bad no longer counts as delivered. Each passes through the chain's spare
 * model. */
bool aggregation_accumulate(struct aggregation *self, bool closing, struct error *err);

/* Makes the candidate in that model, without the outliers; if the chain streams, only its metadata.
 * ERROR_STALE if an update had to be read again, and had changed. */
bool aggregation_finish(struct aggregation *self, struct error *err);

/* In place of those two, from a complete transcript. ERROR_STALE likewise. */
bool aggregation_unmask(struct aggregation *self, const struct transcript *transcript,
                        struct error *err);

/* As chain_append(). */
bool aggregation_commit(struct aggregation *self, struct error *err);
