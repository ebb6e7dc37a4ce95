#include "aggregate/strategy.h"

#include <strings.h>

/* These three combine alike. FedProx and SCAFFOLD differ in how the workers train. */
const struct strategy fedavg_strategy = {.name = "fedavg"};
const struct strategy fedprox_strategy = {"fedprox", "proximal_mu", CORRECT_PROXIMAL};
const struct strategy scaffold_strategy = {"scaffold", NULL, CORRECT_CONTROL_VARIATES};

static const struct strategy *const strategies[] = {
    &fedavg_strategy,  &fedavgm_strategy, &fedadam_strategy,
    &fedyogi_strategy, &fedprox_strategy, &scaffold_strategy,
    &fednova_strategy, &median_strategy,  &trimmed_mean_strategy,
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

static const char *const moment_prefixes[MAX_MOMENTS] = {"first_moment.", "second_moment."};

bool strategy_declare_state(const struct strategy *strategy, const struct checkpoint *model,
                            struct checkpoint *state, struct error *err)
{
    for (size_t i = 0; i < moment_count(strategy); i++)
        if (!checkpoint_add_per_parameter(state, moment_prefixes[i], model, err))
            return false;
    return true;
}

const struct tensor *find_moment(const struct checkpoint *state, size_t moment,
                                 const struct tensor *parameter)
{
    return checkpoint_find_prefixed(state, moment_prefixes[moment], parameter->name);
}
