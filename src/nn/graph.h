/* A graph of layers with all its memory reserved: a step allocates nothing. */
#pragma once

#include "base/pool.h"
#include "checkpoint/layout.h"
#include "nn/parameter.h"

/* A tensor that flows between layers, stored as [block of channels][position][image][BLOCK].
 * So a position is a blocked images x channels matrix, and a convolution is a sum of products.
 *
 * The network's input is different, since three channels would waste most of a block. It is a
 * blocked matrix with a column for each image and a row for each [channel][position], followed
 * by a row of zeros and a row of ones. */
struct value {
    size_t channels, height, width;
    size_t slab;  /* Floats from one position to the next. */
    size_t plane; /* Floats from one block to the next. */
    float *data, *gradient;
    bool is_input, wants_gradient;

    float *kept;               /* Where the data go when the backward pass will need them. */
    size_t producer, last_use; /* Indices of layers. */
};

static inline size_t value_positions(const struct value *value)
{
    return value->height * value->width;
}

static inline size_t value_blocks(const struct value *value)
{
    return divide_up(value->channels, BLOCK);
}

static inline size_t value_size(const struct value *value)
{
    return size_product(value_blocks(value), value->plane);
}

static inline size_t value_offset(const struct value *value, size_t block, size_t position)
{
    return block * value->plane + position * value->slab;
}

static inline size_t value_index(const struct value *value, size_t image, size_t channel,
                                 size_t position)
{
    if (value->is_input)
        return image / BLOCK * value->plane +
               (channel * value_positions(value) + position) * BLOCK + image % BLOCK;
    return value_offset(value, channel / BLOCK, position) + image * BLOCK + channel % BLOCK;
}

/* An optimizer's step inside the backward pass: it takes a piece of a weight's gradient while that
 * is in the cache, and moves the weight along it. */
struct fused_step {
    void (*move)(void *context, const struct parameter *weight, size_t first, const float *gradient,
                 size_t count);
    void *context;
};

enum precision { PRECISION_FLOAT32, PRECISION_MIXED };

/* What runs a network. The kernels and the pool are borrowed, and outlive it. */
struct cpu {
    const struct kernels *kernels;
    struct pool *pool;
    enum precision precision;
    bool clips; /* It will clip each example's gradient, so no example may affect another. */
};

struct network {
    struct cpu cpu;
    size_t capacity; /* The largest batch. */
    struct value input, *output;
    bool large_images;      /* Tiling for the cache pays, even in float32. */
    bool normalizes_groups; /* Where its model would have batch norm. */

    struct layer **layers;
    size_t layer_count, layer_capacity;
    struct parameter **parameters; /* In the order of PyTorch's state dict. */
    size_t parameter_count, parameter_capacity;
    size_t parameter_floats; /* The size of `values` and of `gradients`. */
    float *values, *gradients;

    char block_names[MAX_BLOCKS][24];
    size_t block_count, frozen_blocks;

    struct pass *pass; /* The latest forward pass, which the backward pass continues. */
    struct pages memory;
    struct allocation *allocations; /* Those of network_allocate(). */
    struct error *build_error;      /* Where the builders report, until network_finish(). */
    bool build_failed;
};
