/* A graph on the CPU, with a layer for each node and all its memory reserved: a step allocates
 * nothing. */
#pragma once

#include "base/pool.h"
#include "nn/value.h"
#include "nn/weights.h"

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
    bool clips;        /* It will clip each example's gradient, so no example may affect another. */
    bool large_images; /* Tiling for the cache pays, even in float32. */
};

struct network {
    struct cpu cpu;
    size_t capacity; /* The largest batch. */
    struct model_weights *weights;
    size_t node_count;
    struct value *values;  /* For each node. */
    struct layer **layers; /* Likewise, but for the input. */
    struct value *input, *output;
    struct pass *pass; /* The latest forward pass, which the backward pass continues. */
    struct pages memory;
};
