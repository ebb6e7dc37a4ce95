/* The one reducer: from a round's updates and their parent to the next model and server state. It
 * goes by slices, so it takes the same memory for a model of any size. No I/O of its own. */
#pragma once

#include "aggregate/strategy.h"
#include "checkpoint/slices.h"

/* Of one update or the sum of several, each with a weight w and so many steps s. */
struct weights {
    double statistics; /* w */
    double parameters; /* w / s */
    double steps;      /* w * s */
};

static inline void weights_add(struct weights *sum, struct weights more)
{
    sum->statistics += more.statistics;
    sum->parameters += more.parameters;
    sum->steps += more.steps;
}

/* FedNova's: the mean of the steps, times the mean of their inverses. */
static inline double rate_for_steps(struct weights total)
{
    return total.steps / total.statistics * (total.parameters / total.statistics);
}

static inline double weight_for(struct weights weights, const struct tensor *tensor)
{
    return tensor->role == ROLE_PARAMETER ? weights.parameters : weights.statistics;
}

/* An update has a model's tensors, and named sums beside them, which are not weighted. */
enum part { MODEL, SUMS, PARTS };

struct contribution {
    const struct checkpoint *parts[PARTS];
    struct weights weights;
    bool is_summed; /* Its model has been multiplied by its weights. */
};

/* What a tensor of the term still has to be multiplied by. */
static inline double term_factor(const struct contribution *term, enum part part,
                                 const struct tensor *tensor)
{
    return part == SUMS || term->is_summed ? 1 : weight_for(term->weights, tensor);
}

struct reduction {
    struct strategy_options options;
    const struct contribution *terms; /* Their order decides the last bits of the result. */
    size_t count;
    const struct checkpoint *parent, *state;
    const struct checkpoint *result, *next_state; /* Each tensor is written once, from its start. */
    bool may_overflow; /* Else a result that is not finite fails as ERROR_DIVERGED. */
};

/* Statistics take no server step, and counters take the maximum. A tensor that a term lacks is
 * made of the others. The state grows by each sum of the same name, over the number of workers. */
bool reduce(struct reduction reduction, struct error *err);

/* For a strategy that looks at the terms side by side: the next piece of a tensor of each, as the
 * rows of a table. `piece` starts as {0}, and its count is 0 after the last. */
bool reduction_gather(const struct reduction *self, size_t index, struct slice *piece,
                      struct bytes *table, size_t *rows, struct error *err);

/* Fails if the model has a tensor that no strategy could combine. */
bool check_can_average(const struct checkpoint *model, struct error *err);

/* Adds to `state` the tensors in which the strategy keeps its moments for this model. */
bool strategy_declare_state(const struct strategy *strategy, const struct checkpoint *model,
                            struct checkpoint *state, struct error *err);
