/* Combines one tensor of all the updates at once, a slice at a time. It takes the same memory for a
 * model of any size, and gives the same bits as the aggregator. */
#pragma once

#include "aggregate/strategy.h"
#include "checkpoint/slices.h"

struct operand {
    const struct tensor *tensor;
    double weight;
};

struct combination {
    const struct operand *operands;
    size_t count;
    const struct tensor *result; /* Its role decides what is done. */
    bool must_be_finite;         /* Else it fails as ERROR_DIVERGED. */

    /* Only for a strategy that takes a step. */
    const struct tensor *parent;
    const struct tensor *moments[MAX_MOMENTS], *next_moments[MAX_MOMENTS];
};

struct combiner *combiner_create(struct strategy_options options, struct error *err);
void combiner_destroy(struct combiner *self);

/* Statistics take no server step, and counters take the maximum. */
bool combine_tensor(struct combiner *self, const struct combination *job, struct error *err);

/* Whole models, of one layout. */
struct combined_models {
    const struct checkpoint *const *updates;
    const double *weights;
    size_t count;
    const struct checkpoint *parent, *state; /* A NULL state stands for zeros. */
    const struct checkpoint *result, *next_state;
};

bool combine_models(struct strategy_options options, struct combined_models models,
                    struct error *err);
