/* The kernels, as the host knows them. */
#pragma once

#include <stdint.h>

#include "engine/gpu/kernels/arguments.h"

/* The name, the kind of arguments, and the number of arrays. */
#define KERNELS(X)                      \
    X(crop_images, image, 4)            \
    X(cross_entropy, loss, 5)           \
    X(sum_columns, column, 2)           \
    X(add_bias, column, 2)              \
    X(unfold, window, 2)                \
    X(fold, window, 2)                  \
    X(max_pool, window, 4)              \
    X(max_pool_backward, window, 3)     \
    X(average_pool, window, 2)          \
    X(average_pool_backward, window, 2) \
    X(depthwise, window, 3)             \
    X(depthwise_backward, window, 3)    \
    X(depthwise_weight_sums, window, 3) \
    X(activate, map, 3)                 \
    X(activate_backward, map, 5)        \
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
