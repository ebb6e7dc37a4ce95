/* FedAvgM (Hsu et al., 2019). With Nesterov's form it is DiLoCo's outer step. */
#include "aggregate/strategy.h"

static void step(const struct strategy_options *options, double *delta, float *const *moments,
                 size_t count)
{
    const double rate = strategy_rate(options), beta = options->momentum;
    for (size_t i = 0; i < count; i++) {
        double velocity = beta * moments[0][i] + delta[i];
        moments[0][i] = (float)velocity;
        delta[i] = rate * (options->nesterov ? delta[i] + beta * velocity : velocity);
    }
}

const struct strategy fedavgm_strategy = {
    "fedavgm", "server_learning_rate server_momentum server_nesterov proximal_mu",
    .learning_rate = 1, .moment_count = 1, .step = step};
