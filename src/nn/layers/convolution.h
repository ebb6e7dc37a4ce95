/* What the methods of convolution share. A linear layer is a convolution as large as its input. */
#pragma once

#include "graph/window.h"
#include "nn/layer.h"

struct convolution {
    struct layer layer;
    struct square window; /* With a side of 0 unless it is such. */
    size_t height, width; /* Before any pooling. */
    bool pooled;          /* 2x2 max pooling is fused in; layer.saved holds its choices. */
    float floor;          /* Of the pooling: 0 makes it a ReLU too. */
    struct parameter *weight, *bias;     /* The bias may be NULL. */
    struct links links;                  /* If the method asks for them. */
    const struct packed_kernels *packed; /* NULL if it multiplies its operands where they lie. */
    uint32_t *patch_offsets;             /* The image method's table. */
    size_t patch;                        /* Its side, for Winograd's method. */
    task_function *example_task;         /* Under clipping. */
};

struct method {
    struct layer_type type;
    /* Adds to layer.needs and makes any tables. */
    bool (*prepare)(struct network *network, struct convolution *convolution, struct error *err);
    bool uses_links;
};

extern const struct method image_method, depthwise_method, winograd_method, tiled_method,
    direct_method;
bool winograd_suits(const struct node *node);

/* For struct abilities, with a struct cpu. */
bool convolution_takes_pooling(const struct node *node, const void *cpu);

static inline const float *convolution_bias(const struct convolution *convolution, size_t block)
{
    return convolution->bias ? convolution->bias->values + block * BLOCK : NULL;
}

static inline void convolution_multiply(const struct convolution *convolution,
                                        const struct packed_product *product)
{
    pass_count(convolution->layer.pass, product->c.rows * product->c.columns * product->depth);
    convolution->packed->multiply(product);
}

/* A task for each block: sums the output's gradient into the bias's. Not for pooled outputs. */
void convolution_bias_task(void *context, size_t block, size_t thread);

/* Floats from one block of inputs to the next in transposed weights. The spare row keeps the blocks
 * in different cache sets. */
static inline size_t convolution_transposed_panel(const struct convolution *convolution)
{
    return slab_stride(round_up(convolution->weight->outputs, BLOCK));
}

/* Transposes some inputs of one tap's weights into a blocked [outputs][inputs] matrix. */
void convolution_transpose_tap(const struct convolution *convolution, float *to, size_t tap,
                               struct group inputs);

/* Prepares it for clipping.h. */
bool convolution_plan_examples(struct network *network, struct convolution *convolution,
                               struct error *err);

/* A short cut for linear layers. Does both gradients, or nothing if it would not pay. */
bool linear_sparse_backward(const struct convolution *convolution);
void linear_sparse_prepare(const struct network *network, struct convolution *convolution);
