#include "aggregate/strategy.h"

#include <strings.h>

#include "base/memory.h"

/* These three combine alike. FedProx and SCAFFOLD differ in how the workers train. */
const struct strategy fedavg_strategy = {.name = "fedavg"};
const struct strategy fedprox_strategy = {"fedprox", "proximal_mu", CORRECT_PROXIMAL};
const struct strategy scaffold_strategy = {"scaffold", NULL, CORRECT_CONTROL_VARIATES};

static const struct strategy *const strategies[] = {
    &fedavg_strategy,  &fedavgm_strategy,  &fedadam_strategy, &fedyogi_strategy,
    &fedprox_strategy, &scaffold_strategy, &median_strategy,  &trimmed_mean_strategy,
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
