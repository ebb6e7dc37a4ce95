/* The mean and the deviation of a few numbers. */
#pragma once

#include <math.h>

/* Starts as {0}. */
struct spread {
    double weight, mean, squares;
};

/* Welford's way. It passes over a NaN, which stands for a figure that a run lacks. */
static inline void spread_add(struct spread *self, double value, double weight)
{
    if (isnan(value))
        return;
    const double away = value - self->mean;
    self->weight += weight;
    self->mean += away * weight / self->weight;
    self->squares += weight * away * (value - self->mean);
}

/* That of a sample, where each number had the weight 1. */
static inline double spread_deviation(struct spread self)
{
    return self.weight > 1 ? sqrt(fmax(self.squares, 0) / (self.weight - 1)) : 0;
}
