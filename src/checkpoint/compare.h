/* Measuring tensors, alone and against each other. */
#pragma once

#include "checkpoint/checkpoint.h"

/* Running sums, so that a tensor can be fed in slices. Start as {0}. */
struct comparison {
    double first_squares, second_squares, products, difference_squares;
    double largest_difference; /* Infinite if only one side is NaN. */
};

void compare_slices(struct comparison *comparison, const struct dtype *first_type,
                    const void *first, const struct dtype *second_type, const void *second,
                    size_t count);

struct extremes {
    double parameter, statistic;
};

/* Between two models of the same shapes: the most that a parameter and a statistic differ by, which
 * is not finite if any of them is not; and the Euclidean distance over the parameters. */
bool largest_change(const struct checkpoint *from, const struct checkpoint *to,
                    struct extremes *change, struct error *err);
bool parameter_distance(const struct checkpoint *from, const struct checkpoint *to,
                        double *distance, struct error *err);

/* Without their signs. */
bool largest_values(const struct checkpoint *model, struct extremes *values, struct error *err);
