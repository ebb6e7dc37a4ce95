#include "aggregate/strategy.h"

#include <strings.h>

static void scale(const struct strategy_options *options, double *delta, float *const *moments,
                  size_t count)
{
    (void)moments;
    for (size_t i = 0; i < count; i++)
        delta[i] *= strategy_rate(options);
}

/* FedProx and SCAFFOLD differ from FedAvg in how the workers train. */
const struct strategy fedavg_strategy = {.name = "fedavg"};
const struct strategy fedprox_strategy = {"fedprox", "proximal_mu"};
const struct strategy scaffold_strategy = {"scaffold", "server_learning_rate", .has_controls = true,
                                           .step = scale};

/* FedNova (Wang et al., 2020). Each change counts per step taken, so that a worker with more steps
 * does not pull the model its way; their mean is then taken for the mean number of steps. */
const struct strategy fednova_strategy = {"fednova", .step = scale, .divides_by_steps = true};

static const struct strategy *const strategies[] = {
    &fedavg_strategy,     &fedavgm_strategy,      &fedadam_strategy,  &fedyogi_strategy,
    &fedadagrad_strategy, &fedprox_strategy,      &scaffold_strategy, &fednova_strategy,
    &median_strategy,     &trimmed_mean_strategy, &krum_strategy,
};

const struct strategy *strategy_at(size_t index)
{
    return index < COUNT_OF(strategies) ? strategies[index] : NULL;
}

const struct strategy *strategy_named(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(strategies); i++)
        if (strcasecmp(strategies[i]->name, name) == 0)
            return strategies[i];
    return NULL;
}
