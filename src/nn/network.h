/* Running a network. */
#pragma once

#include "nn/graph.h"

void network_destroy(struct network *network);

/* Zeroed memory that is freed with the network. */
void *network_allocate(struct network *network, size_t count, size_t size, struct error *err);

/* Draws the parameters as PyTorch would. */
void network_initialize(struct network *network, uint64_t seed);

/* The first `blocks` blocks get no gradients, and cost no backward pass. */
void network_freeze(struct network *network, size_t blocks);

static inline bool network_trains(const struct network *network, const struct parameter *parameter)
{
    return parameter->role == ROLE_PARAMETER && parameter->block >= network->frozen_blocks;
}

/* The last block that has parameters. */
static inline size_t network_head(const struct network *network)
{
    return network->parameters[network->parameter_count - 1]->block;
}

/* Fills output->data from input.data. With a `random` stream it trains; with NULL it scores. */
void network_forward(struct network *network, size_t batch, struct random *random);

/* From output->gradient, overwrites the gradient of every parameter that trains. With a
 * `fused_step`, a layer may give all of a weight's gradient to that instead. */
void network_backward(struct network *network, const struct fused_step *fused_step);

/* The floating-point operations that the matrix products have done so far. */
double network_operations(const struct network *network);
