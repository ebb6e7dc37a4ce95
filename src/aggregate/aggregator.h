/* Combines one round's updates as they arrive, in memory. It cannot `reduce`; see combine.h. */
#pragma once

#include "aggregate/strategy.h"

struct aggregator;

/* Fails if the model has a tensor that no strategy could combine. */
bool check_can_average(const struct checkpoint *model, struct error *err);

/* `model` gives the layout. */
struct aggregator *aggregator_create(struct strategy_options options,
                                     const struct checkpoint *model, struct error *err);
void aggregator_destroy(struct aggregator *aggregator);

void aggregator_reset(struct aggregator *aggregator);

/* The order of these calls decides the last bits of the result. */
void aggregator_add(struct aggregator *aggregator, const struct checkpoint *update, double weight);

/* The same for updates that have been weighted and summed already. */
void aggregator_add_sum(struct aggregator *aggregator, const struct checkpoint *sum,
                        double total_weight);

/* Writes the next model to `result` and moves `state` on. Statistics take no server step, and
 * counters take the maximum. Reset before adding again. */
void aggregator_finish(struct aggregator *aggregator, const struct checkpoint *model,
                       struct checkpoint *state, struct checkpoint *result);
