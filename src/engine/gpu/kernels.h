/* The kernels, as the host knows them. */
#pragma once

#include <stdint.h>

#include "engine/gpu/kernels/arguments.h"

/* The name, the kind of arguments, and the number of arrays. */
#define KERNELS(X)                      \
    X(crop_images, image, 4)            \
    X(sum_columns, column, 2)           \
    X(add_bias, column, 2)              \
    X(combine, combine, 4)              \
    X(unfold, window, 4)                \
    X(fold, window, 4)                  \
    X(max_pool, window, 5)              \
    X(max_pool_backward, window, 5)     \
    X(depthwise, window, 5)             \
    X(depthwise_weight_sums, window, 5) \
    X(activate, map, 4)                 \
    X(activate_backward, map, 6)        \
    X(gate, map, 3)                     \
    X(gate_backward, map, 5)            \
    X(dropout, dropout, 3)              \
    X(norm_moments, norm, 2)            \
    X(norm_measure, norm, 4)            \
    X(norm_recall, norm, 2)             \
    X(norm_apply, norm, 5)              \
    X(norm_differentiate, norm, 6)      \
    X(norm_gather, norm, 4)             \
    X(norm_backward, norm, 6)           \
    X(adam, update, 5)                  \
    X(sgd, update, 4)                   \
    X(muon_direction, update, 3)        \
    X(muon_rescale, muon, 2)            \
    X(muon_combine, muon, 2)            \
    X(muon_move, muon, 3)               \
    X(add_scaled, scheme, 3)            \
    X(pull_towards, scheme, 3)

#define KERNEL_NUMBER(name, kind, arrays) KERNEL_##name,
enum kernel { KERNELS(KERNEL_NUMBER) KERNEL_COUNT };

enum { MAX_KERNEL_ARRAYS = 6 };

extern const char *const kernel_names[KERNEL_COUNT];
extern const char kernel_source[];
