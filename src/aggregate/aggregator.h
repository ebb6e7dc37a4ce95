/* Combines one round's updates as they arrive. Does no I/O. */
#pragma once

#include "aggregate/strategy.h"
#include "checkpoint/checkpoint.h"

struct aggregator;

/* Reads part of a tensor of the update that was added as number `update`. */
typedef bool slice_reader(void *context, size_t update, size_t tensor, size_t first, size_t count,
                          void *into, struct error *err);

/* Adds to `state` the tensors in which the strategy keeps its moments for this model. */
bool strategy_declare_state(const struct strategy *strategy, const struct checkpoint *model,
                            struct checkpoint *state, struct error *err);

/* `model` gives the layout. */
struct aggregator *aggregator_create(struct strategy_options options,
                                     const struct checkpoint *model, struct error *err);
void aggregator_destroy(struct aggregator *aggregator);

void aggregator_reset(struct aggregator *aggregator);

/* The order of these calls decides the last bits of the result. */
void aggregator_add(struct aggregator *aggregator, const struct checkpoint *update, double weight);

/* Writes the next model to `result` and moves `state` on. Statistics take no server
 * step, and counters take the maximum. A strategy that needs every update at
 * once gets them through `read`, a slice at a time. Reset before adding again. */
bool aggregator_finish(struct aggregator *aggregator, const struct checkpoint *model,
                       struct checkpoint *state, struct checkpoint *result, slice_reader *read,
                       void *context, struct error *err);

/* Whether the strategy's `reduce` takes the place of the mean for this tensor. */
static inline bool is_reduced(const struct strategy_options *options, const struct tensor *tensor)
{
    return options->strategy->reduce &&
           (tensor->role == ROLE_PARAMETER ||
            (tensor->role == ROLE_STATISTIC && !options->averages_statistics));
}

/* Reduces a slice of a float tensor over `updates` updates, in bounded memory. */
bool reduce_slice(const struct strategy_options *options, const struct dtype *dtype, size_t tensor,
                  size_t first, size_t count, size_t updates, slice_reader *read, void *context,
                  void *result, struct error *err);
