/* Making and running a network. */
#pragma once

#include "nn/state.h"

/* Takes over the graph, even if it fails; that may be NULL after a failure. The parameters start as
 * zeros: initialise or load them. */
struct network *network_create(struct graph *graph, struct cpu cpu, size_t capacity,
                               struct error *err);
void network_destroy(struct network *network);

/* The first `blocks` blocks get no gradients, and cost no backward pass. */
void network_freeze(struct network *network, size_t blocks);

/* Fills output->data from input->data. With a `random` stream it trains; with NULL it scores. */
void network_forward(struct network *network, size_t batch, struct random *random);

/* From output->gradient, overwrites the gradient of every parameter that trains. With a
 * `fused_step`, a layer may give all of a weight's gradient to that instead. */
void network_backward(struct network *network, const struct fused_step *fused_step);

/* The floating-point operations that the matrix products have done so far. */
double network_operations(const struct network *network);
