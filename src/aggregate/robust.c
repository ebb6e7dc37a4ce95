/* The median and the trimmed mean (Yin et al., 2018), which a few wild workers cannot move far. */
#include <stdlib.h>

#include "aggregate/strategy.h"

static int ascending(const void *first, const void *second)
{
    double a = *(const double *)first, b = *(const double *)second;
    return (a > b) - (a < b);
}

/* This runs once for each weight, mostly on a handful of values, where qsort() is slow to start. */
static void sort(double *values, size_t count)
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

static double mean_of_middle(double *values, size_t count, size_t trimmed)
{
    sort(values, count);
    double sum = values[trimmed];
    for (size_t i = trimmed + 1; i < count - trimmed; i++)
        sum += values[i];
    return sum / (double)(count - 2 * trimmed);
}

static double median(const struct strategy_options *options, double *values, size_t count)
{
    (void)options;
    return mean_of_middle(values, count, (count - 1) / 2);
}

static double trimmed_mean(const struct strategy_options *options, double *values, size_t count)
{
    return mean_of_middle(values, count, (size_t)(options->trim_fraction * (double)count));
}

const struct strategy median_strategy = {.name = "median", .reduce = median};
const struct strategy trimmed_mean_strategy = {"trimmed_mean", "trim_fraction",
                                               .reduce = trimmed_mean};
