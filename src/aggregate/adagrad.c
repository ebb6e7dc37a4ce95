/* FedAdagrad (Reddi et al., 2021), without momentum, as in the paper's experiments. */
#include "aggregate/strategy.h"

static void step(const struct strategy_options *options, double *delta, float *const *moments,
                 size_t count)
{
    const double rate = strategy_rate(options);
    for (size_t i = 0; i < count; i++) {
        const double squares = moments[0][i] + delta[i] * delta[i];
        moments[0][i] = (float)squares;
        delta[i] *= rate / (sqrt(squares) + options->tau);
    }
}

const struct strategy fedadagrad_strategy = {
    "fedadagrad", "server_learning_rate server_tau proximal_mu", .learning_rate = 0.01,
    .moment_count = 1, .step = step};
