/* Building a graph in C. Each builder appends a node to the latest block, and returns it. */
#pragma once

#include "graph/window.h"

/* As graph_begin(), with the input as nodes[0]. */
struct graph *graph_begin_with(struct shape input, struct error *err);

struct convolution_options {
    struct name name;
    size_t outputs;
    struct square window;
    bool bias, depthwise;
    enum { START_DEFAULT, START_FAN_OUT, START_CLASSIFIER } start; /* How PyTorch initialises. */
};

struct node *add_convolution(struct graph *graph, struct node *x,
                             struct convolution_options options);

/* Flattens in channel, row, column order. Ignores options.window. */
struct node *add_linear(struct graph *graph, struct node *x, struct convolution_options options);

struct node *add_batch_norm(struct graph *graph, struct node *x, struct name name);

/* With 0 groups it has the most, up to 32, that divide both 32 and the channels. */
struct node *add_group_norm(struct graph *graph, struct node *x, struct name name, size_t groups);

/* Adds nothing for the identity. */
struct node *add_activation(struct graph *graph, struct node *x, enum activation function);

/* OP_ADD or OP_MULTIPLY. */
struct node *add_pair(struct graph *graph, enum op op, struct node *x, struct node *second);

/* OP_MAX_POOL or OP_AVERAGE_POOL. */
struct node *add_pool(struct graph *graph, enum op op, struct node *x, struct square window);
struct node *add_global_pool(struct graph *graph, enum op op, struct node *x);

/* Dropping whole examples is stochastic depth. Adds nothing for a probability of 0. */
struct node *add_dropout(struct graph *graph, struct node *x, double probability,
                         bool whole_examples);
