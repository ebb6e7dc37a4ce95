/* What each kind of operation implements on the GPU, and what the network lends it. */
#pragma once

#include "engine/gpu/parameters.h"
#include "nn/layer.h"

struct gpu_network {
    struct device *device;
    struct network *graph; /* Borrowed. It says what is frozen, and owns our memory on the host. */
    size_t capacity;
    bool trains, rough;

    struct gpu_parameters parameters;
    struct gpu_layer *layers;
    struct buffer *input, *picks;
    const struct buffer *logits, *logit_gradient;
    /* Shared by the layers, and lost when one returns. */
    struct buffer *patches, *unpooled, *sums;

    /* Of the latest forward pass, which the backward pass continues. */
    size_t batch;
    bool is_training;
    uint64_t draws;
};

struct gpu_value {
    const struct value *shape; /* NULL for a side input that is absent. */
    struct buffer *data, *gradient;
};

struct gpu_layer {
    struct gpu_network *network;
    const struct layer *graph;
    const struct placement *parameters;
    struct gpu_value x, side, y;
    struct buffer *saved; /* Survives from the forward to the backward pass. */
    uint64_t first_draw;
};

struct gpu_layer_type {
    void (*plan)(struct gpu_layer *); /* Grows `saved` and the shared buffers. May be NULL. */
    void (*forward)(struct gpu_layer *), (*backward)(struct gpu_layer *);
};

extern const struct gpu_layer_type gpu_convolution, gpu_depthwise, gpu_max_pool, gpu_average_pool,
    gpu_norm, gpu_activation, gpu_dropout, gpu_gate;

static inline size_t value_count(const struct value *value, size_t images)
{
    return images * value_positions(value) * value->channels;
}

/* In the current batch. */
static inline size_t count_of(const struct gpu_layer *layer, struct gpu_value value)
{
    return value_count(value.shape, layer->network->batch);
}

/* NULL unless it is wanted. */
static inline const struct buffer *wanted_gradient(struct gpu_value value)
{
    return value.shape && value.shape->wants_gradient ? value.gradient : NULL;
}
