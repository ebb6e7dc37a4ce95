/* A graph of layers with all its memory reserved: a step allocates nothing. */
#pragma once

#include "base/pool.h"
#include "nn/parameter.h"

/* A tensor that flows between layers, stored as [block of channels][position][picture][BLOCK].
 * So a position is a blocked pictures x channels matrix, and a convolution is a sum of products.
 *
 * The network's input is different, since three channels would waste most of a block. It is a
 * blocked matrix with a column for each picture and a row for each [channel][position], followed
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

static inline size_t value_offset(const struct value *value, size_t block, size_t position)
{
    return block * value->plane + position * value->slab;
}

static inline size_t value_index(const struct value *value, size_t picture, size_t channel,
                                 size_t position)
{
    if (value->is_input)
        return picture / BLOCK * value->plane +
               (channel * value_positions(value) + position) * BLOCK + picture % BLOCK;
    return value_offset(value, channel / BLOCK, position) + picture * BLOCK + channel % BLOCK;
}

/* What runs a network. Both are borrowed, and outlive it. */
struct engine {
    const struct kernels *kernels;
    struct pool *pool;
};

enum { MOST_BLOCKS = 256 };

struct network {
    struct engine engine;
    size_t capacity; /* The largest batch. */
    struct value input, *output;

    struct layer **layers;
    size_t layer_count, layer_capacity;
    struct parameter **parameters; /* In the order of PyTorch's state dict. */
    size_t parameter_count, parameter_capacity;
    size_t parameter_floats; /* The size of `values` and of `gradients`. */
    float *values, *gradients;

    char block_names[MOST_BLOCKS][24];
    size_t block_count, frozen_blocks;

    struct pass *pass; /* The latest forward pass, which the backward pass continues. */
    struct pages memory;
    struct error *build_error; /* Where the builders report, until network_finish(). */
    bool build_failed;
};

void network_destroy(struct network *network);

/* Draws the parameters as PyTorch would. */
void network_initialize(struct network *network, uint64_t seed);

/* The first `blocks` blocks get no gradients, and cost no backward pass. */
void network_freeze(struct network *network, size_t blocks);

static inline bool network_trains(const struct network *network, const struct parameter *parameter)
{
    return parameter->role == ROLE_WEIGHT && parameter->block >= network->frozen_blocks;
}

/* The last block that has parameters. */
static inline size_t network_head(const struct network *network)
{
    return network->parameters[network->parameter_count - 1]->block;
}

/* Fills output->data from input.data. With a `random` stream it trains; with NULL it scores. */
void network_forward(struct network *network, size_t batch, struct random *random);

/* From output->gradient, overwrites the gradient of every parameter that trains. */
void network_backward(struct network *network);

/* The floating-point operations that the matrix products have done so far. */
double network_operations(const struct network *network);
