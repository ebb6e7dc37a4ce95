/* A model as plain data, which docs/graph.md describes. It says nothing of how to compute it. */
#pragma once

#include <jansson.h>

#include "base/memory.h"
#include "base/shape.h"
#include "base/text.h"
#include "checkpoint/layout.h"
#include "kernels/activation.h"

enum { MAX_NODES = 4096, MAX_SOURCES = 256, MAX_TENSOR_RANK = 4 };
enum { MAX_WINDOW_TAPS = 15 * 15 }; /* For max pooling and depthwise convolution. */

struct initializer {
    enum { INITIAL_CONSTANT, INITIAL_UNIFORM, INITIAL_NORMAL } kind;
    double size;   /* The constant, the bound, or the standard deviation. */
    bool identity; /* The first filters of a convolution then each pass on one input. */
};

/* An entry of the state dict. */
struct graph_tensor {
    char name[160];
    enum { TENSOR_PARAMETER, TENSOR_FIXED, TENSOR_STATISTIC, TENSOR_COUNTER } role;
    size_t rank, shape[MAX_TENSOR_RANK];
    struct initializer initializer;
    size_t index, elements, uses;
    size_t block; /* That of its first use. */
};

enum op {
    OP_INPUT,
    OP_CONVOLUTION,
    OP_LINEAR,
    OP_MAX_POOL,
    OP_AVERAGE_POOL,
    OP_UPSAMPLE,
    OP_PAD,
    OP_BATCH_NORM,
    OP_GROUP_NORM,
    OP_AFFINE,
    OP_ACTIVATION,
    OP_ADD,
    OP_MULTIPLY,
    OP_GATHER,
    OP_RESHAPE,
    OP_DROPOUT,
    OPS
};

enum slot { AT_WEIGHT, AT_BIAS, AT_MEAN, AT_VARIANCE, AT_COUNT, SLOTS };

enum { DOWN, ACROSS, AXES };

enum mode {
    UPSAMPLE_NEAREST,
    UPSAMPLE_NEAREST_EXACT,
    UPSAMPLE_BILINEAR,
    UPSAMPLE_BILINEAR_CORNERS,
    PAD_ZEROS,
    PAD_REFLECT,
    PAD_REPLICATE,
    PAD_CIRCULAR
};

struct window {
    size_t kernel[AXES], stride[AXES], dilation[AXES];
    ptrdiff_t padding[AXES];
    double step[AXES]; /* Of upsampling; 0 for the ratio of the sizes. */
    enum mode mode;
    bool transposed, adaptive, counts_padding;
};

struct curve {
    enum activation function;
    double alpha, beta;
};

struct node {
    enum op op;
    struct name name;
    struct shape shape;
    size_t block;
    struct node **sources; /* With room for at least two. */
    size_t source_count;
    struct graph_tensor *tensors[SLOTS];

    struct window window;
    size_t groups;
    double epsilon, momentum; /* Without a momentum, which is negative, all batches count alike. */
    bool frozen;
    double scale, shift;
    struct curve curve;
    size_t *channels; /* Of a gather: one for each of its own, or NULL for all in turn. */
    size_t order[3];
    double probability;
    enum { PER_VALUE, PER_CHANNEL, PER_EXAMPLE } per;

    /* What graph/passes.h makes of it. A norm may then have a residual as its second source. Its
     * curve comes last, as does a sum's, and the ReLU of a maximum or a pooled convolution. */
    size_t index, uses, last_use; /* The output's last use is past the last node. */
    bool pooled;                  /* A convolution that ends in the maximum of 2x2. */
    struct shape unpooled;
    size_t first_group; /* Of a grouped convolution that has been split. */
    bool is_part;

    bool wants_gradient, block_is_frozen; /* By weights_freeze(). */
};

struct graph {
    struct node **nodes;
    size_t node_count, node_capacity;
    struct graph_tensor **tensors;
    size_t tensor_count, tensor_capacity;
    struct name blocks[MAX_BLOCKS];
    size_t block_count;
    enum { ENDS_PLAIN, ENDS_IN_SIGMOID, ENDS_IN_SOFTMAX, ENDS_IN_LOG_SOFTMAX } ending;
    json_t *json; /* What it was read from, or NULL. */

    struct allocations allocations;
    struct error *error; /* Receives the first, until graph_finish(). */
    bool has_failed;
};

static inline struct shape graph_input(const struct graph *graph)
{
    return graph->nodes[0]->shape;
}

static inline struct shape graph_output(const struct graph *graph)
{
    return graph->nodes[graph->node_count - 1]->shape;
}

static inline bool node_has_matrix(const struct node *node)
{
    return node->op == OP_CONVOLUTION || node->op == OP_LINEAR;
}

static inline size_t node_taps(const struct node *node)
{
    return size_product(node->window.kernel[DOWN], node->window.kernel[ACROSS]);
}

/* A convolution in which each channel sees only itself. */
static inline bool node_is_depthwise(const struct node *node)
{
    return node->groups > 1 && node->op == OP_CONVOLUTION && !node->is_part &&
           !node->window.transposed && node->groups == node->shape.channels &&
           node->groups == node->sources[0]->shape.channels && node_taps(node) <= MAX_WINDOW_TAPS;
}

/* Whether a batch norm goes by the batch. A frozen one does not, as in PyTorch's eval(); nor does
 * one with a single value, which has no spread. One without running statistics has no choice. */
static inline bool batch_norm_measures(const struct node *node, size_t batch, bool is_training)
{
    return node->op == OP_BATCH_NORM &&
           (!node->tensors[AT_MEAN] || (is_training && !node->frozen && !node->block_is_frozen &&
                                        batch * shape_positions(node->shape) > 1));
}

/* Likewise whether a group norm goes by each example. */
static inline bool group_norm_measures(const struct node *node, bool is_training)
{
    return !node->tensors[AT_MEAN] || (is_training && !node->frozen && !node->block_is_frozen);
}

/* Going backward, a node takes its sources from the last to the first. So this is whether that
 * source's gradient has been written before. */
bool node_adds_to(const struct node *node, size_t source);

/* After a failure all of these return NULL and accept NULL, so a model needs only the one check in
 * graph_finish(). */
struct graph *graph_begin(struct error *err);
PRINTF_LIKE(2, 3) void *graph_fail(struct graph *graph, const char *format, ...);
void *graph_allocate(struct graph *graph, size_t count, size_t size);
struct graph_tensor *graph_add_tensor(struct graph *graph, struct graph_tensor tensor);

/* Starts a top-level block, the unit of freezing. */
void graph_begin_block(struct graph *graph, const char *name);

/* Appends a node that the graph already owns. */
struct node *graph_list(struct graph *graph, struct node *node);

/* Appends a copy, with a copy of its list of sources. A stride, dilation or groups of 0 is 1. */
struct node *graph_append(struct graph *graph, struct node node);

/* Numbers the nodes, and counts their uses. */
void graph_trace(struct graph *graph);

/* On failure, of this or of anything before, destroys the graph. */
struct graph *graph_finish(struct graph *graph);
void graph_destroy(struct graph *graph);
