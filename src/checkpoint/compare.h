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

/* The Euclidean distance over the parameters of two checkpoints of one layout. */
double parameter_distance(const struct checkpoint *first, const struct checkpoint *second);
