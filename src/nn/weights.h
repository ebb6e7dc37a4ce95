/* A graph's tensors in the host's memory. Every engine has these, wherever it computes. */
#pragma once

#include "nn/parameter.h"

struct model_weights {
    struct graph *graph;
    /* One for each of the graph's tensors, and from `count` up to `total` the borrowed ones. */
    struct parameter *parameters;
    size_t count, total;
    struct parameter *(*of_node)[SLOTS];
    size_t floats; /* Of the first `count`, in `values` and in `gradients`. */
    float *values, *gradients;
    size_t frozen_blocks;
    size_t head; /* The last block that has parameters. */
    struct pages memory;
};

#define FOR_EACH_PARAMETER(each, weights)                   \
    for (struct parameter * (each) = (weights)->parameters; \
         (each) < (weights)->parameters + (weights)->count; (each)++)

#define FOR_EACH_BORROWED(each, weights)                                       \
    for (struct parameter * (each) = (weights)->parameters + (weights)->count; \
         (each) < (weights)->parameters + (weights)->total; (each)++)

/* Takes over a lowered graph, even if it fails. The values start as zeros. */
struct model_weights *weights_create(struct graph *graph, struct error *err);
void weights_destroy(struct model_weights *weights);

/* Zeroed memory that is freed with the weights. */
static inline void *weights_allocate(const struct model_weights *weights, size_t count, size_t size,
                                     struct error *err)
{
    return allocate_in(&weights->graph->allocations, count, size, err);
}

/* Draws the parameters as PyTorch would. */
void weights_initialize(struct model_weights *weights, uint64_t seed);

/* The first `blocks` blocks get no gradients. Marks which parameters train, and which nodes want a
 * gradient. */
void weights_freeze(struct model_weights *weights, size_t blocks);

/* Lists what a parameter borrows, with both ends in the given layout. */
bool weights_list_loans(const struct model_weights *weights, const struct parameter *borrowed,
                        parameter_layout *layout, struct link_range *loans, struct error *err);
