/* What each operation implements on the GPU, and what the network lends it. */
#pragma once

#include "engine/gpu/parameters.h"
#include "engine/gpu/products.h"

struct gpu_value {
    const struct node *node; /* NULL for a side input that is absent. */
    struct buffer *data, *gradient;
};

struct gpu_network {
    struct device *device;
    struct model_weights
        *weights; /* Borrowed. They say what is frozen, and own our memory on the host. */
    size_t capacity;
    bool trains, rough;

    struct gpu_parameters parameters;
    struct gpu_layer *layers; /* For each node. */
    struct gpu_value output;
    struct buffer *picks;
    struct buffer *room, *room_aside; /* For each lane. What a layer leaves there is lost. */
    uint64_t draws;                   /* Of all dropout, for each example. */

    size_t batch;
    bool is_training;
};

struct gpu_layer {
    struct gpu_network *network;
    const struct node *node;
    const struct placement *tensors[SLOTS];
    struct gpu_value x, side, y;
    struct buffer *saved;               /* Survives from the forward to the backward pass. */
    struct gpu_links *links;            /* For each source. */
    struct tap_table reads, is_read_by; /* A convolution's. */
    struct buffer *room; /* That of the lane in which its weights get their gradients. */
    uint64_t first_draw;
};

struct gpu_layer_type {
    /* Grows `saved` and the shared buffers, and makes any links; or refuses the node. May be NULL.
     */
    bool (*plan)(struct gpu_layer *, struct error *);
    void (*forward)(struct gpu_layer *), (*backward)(struct gpu_layer *);
    /* The part of the backward pass that no other layer waits for. May be NULL. */
    void (*weight_gradients)(struct gpu_layer *);
};

extern const struct gpu_layer_type gpu_convolution, gpu_depthwise, gpu_max_pool, gpu_mean, gpu_copy,
    gpu_norm, gpu_activation, gpu_dropout, gpu_multiply;

/* A vector's gradient, as the sums of the columns of the output's, if the layer has that vector.
 * The first makes room for it. */
bool plan_sums(struct gpu_layer *layer, struct error *err);
void sum_gradient(const struct gpu_layer *layer, enum slot slot);

/* In the current batch. */
static inline size_t count_of(const struct gpu_layer *layer, struct gpu_value value)
{
    return shape_elements(value.node->shape) * layer->network->batch;
}

/* NULL unless it is wanted. */
static inline const struct buffer *wanted_gradient(struct gpu_value value)
{
    return value.node && value.node->wants_gradient ? value.gradient : NULL;
}

static inline int32_t adds_to(const struct gpu_layer *layer, size_t source)
{
    return source < layer->node->source_count && node_adds_to(layer->node, source);
}

static inline uint32_t offset_of(const struct gpu_layer *layer, enum slot slot)
{
    return layer->tensors[slot] ? (uint32_t)layer->tensors[slot]->offset : ABSENT;
}

static inline struct curve_arguments curve_of(const struct gpu_layer *layer)
{
    const struct curve curve = layer->node->curve;
    return (struct curve_arguments){curve.function, (float)curve.alpha, (float)curve.beta};
}
