#pragma once

#include "base/size.h"

/* Running totals over samples. */
struct metrics {
    double loss;
    size_t correct, samples;
};

static inline double metrics_loss(struct metrics metrics)
{
    return metrics.loss / (double)max_size(metrics.samples, 1);
}

static inline double metrics_accuracy(struct metrics metrics)
{
    return (double)metrics.correct / (double)max_size(metrics.samples, 1);
}
