/* The median and the trimmed mean (Yin et al., 2018), which a few wild workers cannot move far. */
#include <stdlib.h>

#include "aggregate/strategy.h"

static int ascending(const void *first, const void *second)
{
    double a = *(const double *)first, b = *(const double *)second;
    return (a > b) - (a < b);
}

/* This runs once for each weight, mostly on a handful of values, where qsort() is slow to start. */
void sort_values(double *values, size_t count)
{
    if (count > 32) {
        qsort(values, count, sizeof *values, ascending);
        return;
    }
    for (size_t i = 1; i < count; i++) {
        double value = values[i];
        size_t place = i;
        for (; place > 0 && values[place - 1] > value; place--)
            values[place] = values[place - 1];
        values[place] = value;
    }
}

size_t trimmed_count(const struct strategy_options *options, size_t count)
{
    const size_t most = (count - 1) / 2, share = (size_t)(options->trim_fraction * (double)count);
    if (!is_robust(options->strategy) || options->strategy == &median_strategy)
        return is_robust(options->strategy) ? most : 0;
    const bool needs_one = options->trim_fraction > 0 && !options->may_trim_none;
    return min_size(max_size(share, needs_one), most);
}

bool check_is_robust(const struct strategy_options *options, size_t count, struct error *err)
{
    if (!is_robust(options->strategy) || trimmed_count(options, count) > 0)
        return true;
    return count < 3 ? fail_usage(err, "%s needs at least 3 models to outvote one, and has %zu",
                                  options->strategy->name, count)
                     : fail_usage(err, "%s with a fraction of 0 outvotes nobody",
                                  options->strategy->name);
}

static double mean_of_middle(const struct strategy_options *options, double *values, size_t count)
{
    const size_t trimmed = trimmed_count(options, count);
    sort_values(values, count);
    double sum = values[trimmed];
    for (size_t i = trimmed + 1; i < count - trimmed; i++)
        sum += values[i];
    return sum / (double)(count - 2 * trimmed);
}

const struct strategy median_strategy = {.name = "median", .reduce = mean_of_middle};
const struct strategy trimmed_mean_strategy = {"trimmed_mean", "trim_fraction",
                                               .reduce = mean_of_middle};
