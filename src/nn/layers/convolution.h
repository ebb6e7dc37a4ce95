/* What the methods of convolution share. A linear layer is a convolution as large as its input. */
#pragma once

#include "nn/layer.h"
#include "nn/links.h"

struct convolution {
    struct layer layer;
    struct window window;
    size_t height, width; /* Before any pooling. */
    bool pooled; /* ReLU and 2x2 max pooling are fused in; layer.saved starts with choices. */
    struct parameter *weight, *bias; /* The bias may be NULL. */
    struct links links;              /* If the method asks for them. */
    uint32_t *patch_rows;            /* The picture method's table. */
};

struct method {
    struct layer_type type;
    bool (*suits)(const struct value *x, const struct convolution_options *options);
    /* Adds to layer.needs and makes any tables. Fails the build if it cannot. */
    bool (*prepare)(struct network *network, struct convolution *convolution);
    bool can_pool, uses_links;
    bool flat_weights; /* Wants [input channel][tap] as the rows of a single matrix. */
};

extern const struct method picture_method, depthwise_method, winograd_method, direct_method;

enum { MOST_WINDOW_TAPS = 15 * 15 }; /* For pooling and depthwise convolution. */

void convolution_release(struct layer *layer);

static inline const float *convolution_bias(const struct convolution *convolution, size_t block)
{
    return convolution->bias ? convolution->bias->values + block * BLOCK : NULL;
}

/* Floats at the start of layer.saved that hold the choices of fused pooling. */
size_t convolution_choice_floats(const struct convolution *convolution);

/* Writes one pooled position of one block from the four slabs of its square. */
void convolution_pool(const struct convolution *convolution, size_t block, size_t position,
                      const float *const square[4]);

/* Overwrites the four slabs with their gradients. */
void convolution_unpool(const struct convolution *convolution, size_t block, size_t position,
                        float *const square[4]);

/* A task for each block: sums the output's gradient into the bias's. Not for pooled outputs. */
void convolution_bias_task(void *context, size_t block, size_t thread);

/* Transposes some inputs of one tap's weights into to[group.blocks][padded outputs][BLOCK]. */
void convolution_transpose_tap(const struct convolution *convolution, float *to, size_t tap,
                               struct group inputs);
