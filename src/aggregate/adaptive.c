/* FedAdam and FedYogi (Reddi et al., 2021). As in the paper, there is no bias correction. */
#include <math.h>

#include "aggregate/strategy.h"

#define KEYS "server_learning_rate server_momentum server_beta2 server_tau proximal_mu"

/* `pull` says how far the second moment would move towards the square with a beta of zero. */
static inline void step(const struct strategy_options *options, double *delta,
                        float *const *moments, size_t count,
                        double (*pull)(double second, double square))
{
    const double rate = strategy_rate(options), beta1 = options->momentum;
    for (size_t i = 0; i < count; i++) {
        double first = beta1 * moments[0][i] + (1 - beta1) * delta[i];
        double second =
            moments[1][i] + (1 - options->beta2) * pull(moments[1][i], delta[i] * delta[i]);
        moments[0][i] = (float)first;
        moments[1][i] = (float)second;
        delta[i] = rate * first / (sqrt(second) + options->tau);
    }
}

static double adam_pull(double second, double square)
{
    return square - second;
}

static double yogi_pull(double second, double square)
{
    return square * ((square > second) - (square < second));
}

static void adam_step(const struct strategy_options *options, double *delta, float *const *moments,
                      size_t count)
{
    step(options, delta, moments, count, adam_pull);
}

static void yogi_step(const struct strategy_options *options, double *delta, float *const *moments,
                      size_t count)
{
    step(options, delta, moments, count, yogi_pull);
}

const struct strategy fedadam_strategy = {"fedadam", KEYS, .learning_rate = 0.01, .moment_count = 2,
                                          .step = adam_step};
const struct strategy fedyogi_strategy = {"fedyogi", KEYS, .learning_rate = 0.01, .moment_count = 2,
                                          .step = yogi_step};
