/* The leader's work: checking a round's updates, and aggregating them into a candidate. */
#pragma once

#include "aggregate/aggregator.h"
#include "federation/chain.h"
#include "federation/incidents.h"
#include "update/transform.h"

struct aggregation {
    struct chain *chain;
    const struct config *config;
    struct codec *codec;
    struct aggregator *models, *state_deltas;
    struct checkpoint *state_delta;
    int64_t next_id, samples;
    struct contribution *contributions; /* For each id. */
    json_t *contributors;
    json_t *notes; /* What the updates say about the model, which its parent may not. */
};

/* The checkpoints give layouts. Release whether it succeeds or not. */
bool aggregation_start(struct aggregation *self, struct chain *chain, const struct config *config,
                       unsigned rules, struct codec *codec, const struct checkpoint *model,
                       const struct checkpoint *state_delta, struct error *err);
void aggregation_release(struct aggregation *self);
void aggregation_reset(struct aggregation *self);

/* Adds delivered updates to the sum: up to the first gap, or with `closing` all of them. One that
 * proves bad no longer counts as delivered. Each is loaded into `buffer`. */
bool aggregation_accumulate(struct aggregation *self, bool closing, struct checkpoint *buffer,
                            struct error *err);

/* ERROR_STALE if an update had to be read again, and had changed. */
bool aggregation_finish(struct aggregation *self, struct global_model result, struct error *err);
