/* A rule for turning the workers' models into the next global one. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct strategy_options {
    const struct strategy *strategy;
    double learning_rate; /* Negative: the strategy's own. */
    double momentum, beta2, tau, trim_fraction;
    bool nesterov;
    bool averages_statistics; /* Even under `reduce`, as runs of format 1 do. */
};

enum { MAX_MOMENTS = 2 };

/* With neither function the result is the weighted mean. */
struct strategy {
    const char *name;
    const char *keys; /* Those of the config that it reads, with spaces between; or NULL. */
    enum {
        CORRECT_NOTHING,
        CORRECT_PROXIMAL,
        CORRECT_CONTROL_VARIATES
    } correction; /* Of local steps. */
    double learning_rate;
    size_t moment_count;

    /* Given delta = mean - model, updates the moments and overwrites delta with the step to take.
     */
    void (*step)(const struct strategy_options *options, double *delta, float *const *moments,
                 size_t count);

    /* Takes the place of the mean: one coordinate from every worker, in any order it likes. */
    double (*reduce)(const struct strategy_options *options, double *values, size_t count);
};

extern const struct strategy fedavg_strategy, fedprox_strategy, scaffold_strategy, fedavgm_strategy,
    fedadam_strategy, fedyogi_strategy, median_strategy, trimmed_mean_strategy;

const struct strategy *strategy_at(size_t index); /* NULL past the last. */
const struct strategy *strategy_named(const char *name);

static inline double strategy_rate(const struct strategy_options *options)
{
    return options->learning_rate < 0 ? options->strategy->learning_rate : options->learning_rate;
}
