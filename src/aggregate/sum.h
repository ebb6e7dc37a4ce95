/* A weighted sum in double precision. Its memory does not depend on how many terms it takes. */
#pragma once

#include "checkpoint/dtype.h"

/* Adds `count` elements to `sums`, or with `first` starts them. Integers take the maximum instead,
 * and are kept there in their own type. With whole weights, terms that were all equal come out of
 * the mean bit for bit. */
void sum_add(const struct dtype *dtype, double *sums, const void *values, size_t count,
             double weight, bool first);
