/* The kernels, as the host knows them. */
#pragma once

#include <assert.h>
#include <stddef.h>
#include <stdint.h>

#include "engine/gpu/kernels/arguments.h"

/* The name, the kind of arguments, and the number of arrays. */
#define KERNELS(X)                  \
    X(crop_images, image, 4)        \
    X(sum_columns, column, 3)       \
    X(exact_nn, product, 4)         \
    X(exact_nt, product, 4)         \
    X(exact_tn, product, 4)         \
    X(rough_nn, product, 4)         \
    X(rough_nt, product, 4)         \
    X(rough_tn, product, 4)         \
    X(combine, combine, 4)          \
    X(max_pool, pool, 5)            \
    X(max_pool_backward, pool, 5)   \
    X(depthwise, depthwise, 4)      \
    X(depthwise_sums, depthwise, 4) \
    X(activate, map, 4)             \
    X(activate_backward, map, 6)    \
    X(gate, map, 3)                 \
    X(gate_backward, map, 5)        \
    X(dropout, dropout, 3)          \
    X(norm_moments, norm, 2)        \
    X(norm_apply, norm, 6)          \
    X(norm_slopes, norm, 6)         \
    X(norm_backward, norm, 9)       \
    X(adam, update, 5)              \
    X(sgd, update, 4)               \
    X(muon_direction, update, 3)    \
    X(muon_rescale, muon, 2)        \
    X(muon_combine, muon, 2)        \
    X(muon_move, muon, 3)           \
    X(add_scaled, scheme, 3)        \
    X(pull_towards, scheme, 3)

#define KERNEL_NUMBER(name, kind, arrays) KERNEL_##name,
enum kernel { KERNELS(KERNEL_NUMBER) KERNEL_COUNT };

enum { MAX_KERNEL_ARRAYS = 9 };

extern const char *const kernel_names[KERNEL_COUNT];
extern const char kernel_source[];

static inline struct divisor divisor_of(size_t value)
{
    assert(value > 0);
    uint32_t shift = 0;
    while (1ULL << shift < value)
        shift++;
    return (struct divisor){(uint32_t)value,
                            (uint32_t)((((1ULL << shift) - value) << 32) / value + 1), shift};
}
