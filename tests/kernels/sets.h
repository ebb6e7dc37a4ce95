/* The sets of kernels that a test runs: all that can run here, or the one in TEST_KERNELS. */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "kernels/kernels.h"

/* The AVX-512 source, sixteen lanes and all, compiled for plain instructions. It covers that code
 * on machines that cannot run the real thing. */
extern const struct kernels wide_kernels;

static inline const struct kernels *test_kernels(int index)
{
    const char *only = getenv("TEST_KERNELS");
    const struct kernels *set = &wide_kernels;
    for (size_t next = 0; set; set = kernels_available(next++))
        if ((!only || strcmp(only, set->name) == 0) && index-- == 0)
            return set;
    return NULL;
}

static inline int test_kernel_count(void)
{
    int count = 0;
    while (test_kernels(count))
        count++;
    if (count == 0)
        abort(); /* Or the tests would pass without running. */
    return count;
}

/* The set that FEDAVG_KERNELS names, which here may also be "wide". */
static inline const struct kernels *oracle_kernels(struct error *err)
{
    const char *name = getenv("FEDAVG_KERNELS");
    return name && strcmp(name, "wide") == 0 ? &wide_kernels : kernels_choose(err);
}
