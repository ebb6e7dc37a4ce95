/* Every set of kernels that a test can run here. */
#pragma once

#include "kernels/kernels.h"

/* The AVX-512 source, sixteen lanes and all, compiled for plain instructions. It covers that code
 * on machines that cannot run the real thing. */
extern const struct kernels wide_kernels;

static inline const struct kernels *test_kernels(int index)
{
    return index == 0 ? &wide_kernels : kernels_available((size_t)index - 1);
}

static inline int test_kernel_count(void)
{
    int count = 0;
    while (test_kernels(count))
        count++;
    return count;
}
