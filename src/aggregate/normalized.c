/* FedNova (Wang et al., 2020). Each change counts per step taken, so that a worker with more steps
 * does not pull the model its way; their mean is then taken for the mean number of steps. */
#include "aggregate/strategy.h"

static void step(const struct strategy_options *options, double *delta, float *const *moments,
                 size_t count)
{
    (void)moments;
    for (size_t i = 0; i < count; i++)
        delta[i] *= options->learning_rate;
}

const struct strategy fednova_strategy = {"fednova", .step = step, .divides_by_steps = true};
