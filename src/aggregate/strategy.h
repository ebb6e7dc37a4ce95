/* A rule for turning the workers' models into the next global one. */
#pragma once

#include "checkpoint/checkpoint.h"

struct reduction;

/* The user's code, in place of the mean of each tensor of floats. It writes the result's. */
struct own_rule {
    bool (*combine)(void *context, const struct reduction *, size_t tensor, struct error *);
    void *context;
};

/* The user's code, which is shown the whole of a result and may rewrite it. */
struct revision {
    bool (*revise)(void *context, const struct reduction *, struct error *);
    void *context;
};

struct strategy_options {
    const struct strategy *strategy;
    double learning_rate; /* Negative: the strategy's own. */
    double momentum, beta2, tau, trim_fraction;
    bool nesterov;
    double workers;            /* All of the run's. */
    bool has_noisy_statistics; /* A variance may then come out below 0. */
    struct own_rule own_rule;  /* If it has a function. */
    struct revision revision;  /* Likewise. */

    /* For the audit of a round without TRIMMED_KEY. */
    bool may_trim_none;
    bool averages_statistics; /* Even under `reduce`. */
};

enum { MAX_MOMENTS = 2 };

/* Without any function the result is the weighted mean. */
struct strategy {
    const char *name;
    const char *keys;  /* Those of the config that it reads, with spaces between; or NULL. */
    bool has_controls; /* SCAFFOLD's: a sum, and a state on both sides. */
    double learning_rate;
    size_t moment_count;

    /* Given delta = mean - model, updates the moments and overwrites delta with the step to take.
     */
    void (*step)(const struct strategy_options *options, double *delta, float *const *moments,
                 size_t count);

    /* Takes the place of the mean: one coordinate from every worker, in any order it likes. */
    double (*reduce)(const struct strategy_options *options, double *values, size_t count);

    /* Picks the one update that counts. */
    const struct contribution *(*choose)(const struct reduction *, struct error *);

    /* A parameter's weight in the mean is divided by the update's steps, and the rate makes up for
     * that. */
    bool divides_by_steps;
};

/* Before a parameter's name, in the sums and in both states. */
#define CONTROL_PREFIX "control."

extern const struct strategy fedavg_strategy, fedprox_strategy, scaffold_strategy, fedavgm_strategy,
    fedadam_strategy, fedyogi_strategy, fedadagrad_strategy, fednova_strategy, median_strategy,
    trimmed_mean_strategy, krum_strategy;

const struct strategy *strategy_at(size_t index); /* NULL past the last. */
const struct strategy *strategy_named(const char *name);

void sort_values(double *values, size_t count);

/* How many of `count` updates, at least one, a robust strategy outvotes. */
size_t trimmed_count(const struct strategy_options *options, size_t count);

/* In a global model that `reduce` has made: that number. */
#define TRIMMED_KEY "trimmed"

/* Refuses a robust strategy that would drop none of so many. */
bool check_is_robust(const struct strategy_options *options, size_t count, struct error *err);

static inline double strategy_rate(const struct strategy_options *options)
{
    return options->learning_rate < 0 ? options->strategy->learning_rate : options->learning_rate;
}

static inline size_t moment_count(const struct strategy *strategy)
{
    return min_size(strategy->moment_count, MAX_MOMENTS);
}

/* Else the updates can be summed as they arrive. */
static inline bool is_robust(const struct strategy *strategy)
{
    return strategy->reduce || strategy->choose;
}

/* Else the mean is the next model, to the bit. */
static inline bool takes_step(const struct strategy_options *options)
{
    return options->strategy->step &&
           !(options->strategy->has_controls && options->learning_rate < 0);
}

static inline bool strategy_reads(const struct strategy *strategy, const char *key)
{
    return strategy->keys && is_among(key, strategy->keys);
}

static inline bool is_variance(const struct tensor *tensor)
{
    return tensor->role == ROLE_STATISTIC && ends_with(tensor->name, "running_var");
}

static inline bool is_reduced(const struct strategy_options *options, const struct tensor *tensor)
{
    return options->strategy->reduce && tensor->role != ROLE_COUNTER &&
           (tensor->role == ROLE_PARAMETER || !options->averages_statistics);
}
