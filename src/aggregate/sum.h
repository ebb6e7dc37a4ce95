/* A weighted sum in double precision. Its memory does not depend on how many terms it takes. */
#pragma once

#include "checkpoint/dtype.h"

/* Adds `count` elements to `sums`, or with `first` starts them. Integers take the maximum instead,
 * and are kept there in their own type. */
void sum_add(const struct dtype *dtype, double *sums, const void *values, size_t count,
             double weight, bool first);

/* Writes the mean, or the maximum, in the tensor's type. Overwrites `sums`. With whole weights,
 * terms that were all equal come out bit for bit. */
void sum_finish(const struct dtype *dtype, void *result, double *sums, size_t count,
                double total_weight);

/* Overwrites sums of floats with their mean less `values`. False if that is zero throughout. */
bool sum_subtract(const struct dtype *dtype, double *sums, const void *values, size_t count,
                  double total_weight);
