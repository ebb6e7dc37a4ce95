/* What a layer implements, and what the network lends it. */
#pragma once

#include <assert.h>
#include <stdatomic.h>

#include "nn/state.h"

/* One trip through the network. */
struct pass {
    const struct kernels *kernels;
    struct pool *pool;
    size_t capacity, batch;
    bool is_mixed, clips;
    struct random *random; /* NULL when scoring. */
    const float *zeros;    /* A slab of them. */
    float *workspace;      /* Shared by the threads; lost when the layer returns. */
    float *scratch;        /* Private to a thread; lost when the task returns. */
    size_t scratch_stride;
    atomic_size_t multiply_adds;
    const struct fused_step *fused_step; /* As in network_backward(). */

    /* For clipping.h. Going backward `by_example`, a layer need not sum its parameters' gradients.
     */
    bool by_example;
    const uint8_t *leaders; /* As in struct clipping. */
    double *squares;        /* Each image's part in the squared norm of its unit's gradient. */
    float *factors;         /* A slab: what each image's gradient is multiplied by. */
};

/* In floats. */
struct needs {
    size_t saved, workspace, scratch;
};

/* The first member of each kind of layer. */
struct layer {
    const struct layer_type *type;
    const struct node *node;
    struct parameter *const *tensors; /* For each slot, or NULL. */
    struct pass *pass;
    struct value *input, *side, *output; /* `side` is a second input, or NULL. */
    struct needs needs;
    float *saved;    /* Survives from the forward to the backward pass. */
    float *replayed; /* The output's gradient, kept for a replay. */
    size_t chain;    /* The index of its chain's first layer. */
    /* Follows a backward pass `by_example`, unless that does the same itself: fills the parameters'
     * `examples`. If it is replayed, it adds to `squares` and fills `replayed`. */
    void (*take_examples)(struct layer *layer);
    bool is_replayed;
    bool add_to_input,
        add_to_side; /* That gradient has been written before. The side's comes first. */
};

/* The backward pass is called if the output wants a gradient, and may overwrite that gradient.
 *
 * A layer that treats each block of channels on its own gives both passes as tasks, for a block
 * each. Adjacent ones form a *chain*, which takes a block through them all while it is cached. */
struct layer_type {
    void (*forward)(struct layer *layer), (*backward)(struct layer *layer);
    task_function *forward_block, *backward_block;
    void (*begin)(struct layer *layer); /* Before the tasks of a forward pass. May be NULL. */
    bool forgets_inputs;                /* The backward pass does not read their data. */
    bool works_in_place; /* The input, or its gradient, may share memory with the output's. */
};

/* An odd number of cache lines, so that slabs this far apart fall in different cache sets. */
static inline size_t slab_stride(size_t rows)
{
    return size_product(rows | 1, BLOCK);
}

/* Hands out floats from `start`. With no start it only measures. */
struct arena {
    float *start;
    size_t used;
};

static inline float *arena_take(struct arena *arena, size_t floats)
{
    float *taken = arena->start ? arena->start + arena->used : NULL;
    arena->used = size_sum(arena->used, slab_stride(divide_up(floats, BLOCK)));
    return taken;
}

/* NULL until the network has its memory. */
static inline float *layer_scratch(const struct layer *layer, size_t thread)
{
    const struct pass *pass = layer->pass;
    return pass->scratch ? pass->scratch + thread * pass->scratch_stride : NULL;
}

static inline void layer_run(struct layer *layer, size_t tasks, task_function *function)
{
    pool_run(layer->pass->pool, tasks, function, layer);
}

static inline struct plane layer_plane(const struct layer *layer)
{
    return (struct plane){value_positions(layer->output), layer->pass->batch, layer->output->slab};
}

/* Matrix products are shared out in groups of columns, as wide as the kernel likes them. */
struct group {
    size_t first_block, blocks, columns;
};

static inline size_t group_blocks(const struct pass *pass)
{
    const size_t blocks = pass->kernels->matrix->tile_columns / BLOCK;
    assert(blocks > 0);
    return blocks;
}

static inline size_t group_count(const struct pass *pass, size_t columns)
{
    return divide_up(columns, pass->kernels->matrix->tile_columns);
}

static inline struct group group_at(const struct pass *pass, size_t columns, size_t index)
{
    size_t width = pass->kernels->matrix->tile_columns;
    size_t left = min_size(width, columns - index * width);
    return (struct group){index * width / BLOCK, divide_up(left, BLOCK), left};
}

/* Of groups, positions or the like. */
struct range {
    size_t first, end;
};

static inline size_t range_length(struct range range)
{
    return range.end - range.first;
}

static inline struct range share_of(size_t total, size_t share, size_t shares)
{
    return (struct range){share * total / shares, (share + 1) * total / shares};
}

static inline void pass_count(struct pass *pass, size_t multiply_adds)
{
    atomic_fetch_add_explicit(&pass->multiply_adds, multiply_adds, memory_order_relaxed);
}

static inline void pass_multiply(struct pass *pass, const struct product *product)
{
    pass_count(pass, product->c.rows * product->c.columns * product->depth * product->term_count);
    pass->kernels->matrix->multiply(product);
}

static inline void pass_multiply_one(struct pass *pass, struct product product, const float *a,
                                     const float *b)
{
    const struct term term = {a, b};
    product.terms = &term;
    product.term_count = 1;
    pass_multiply(pass, &product);
}

/* Gives a vector's gradient for one channel, if the layer has that vector. */
static inline void layer_set_slope(const struct layer *layer, enum slot slot, size_t channel,
                                   double slope)
{
    if (layer->tensors[slot])
        layer->tensors[slot]->gradient[channel] = (float)slope;
}

/* The same for one image's own. */
static inline void layer_set_example(const struct layer *layer, enum slot slot, size_t image,
                                     size_t channel, double slope)
{
    if (layer->tensors[slot])
        parameter_example(layer->tensors[slot], image)[channel] = (float)slope;
}

/* Makes the node's layer, as a zeroed struct of `size` bytes that begins with a struct layer. */
void *layer_create(struct network *network, const struct node *node, const struct layer_type *type,
                   size_t size, struct error *err);

static inline bool layer_link(const struct network *network, const struct node *node,
                              struct links *links, struct error *err)
{
    return links_create(links, node, &network->weights->graph->allocations, err);
}

/* Each calls layer_create(), and says what the layer needs. */
typedef bool layer_maker(struct network *network, const struct node *node, struct error *err);
layer_maker make_convolution, make_pool, make_batch_norm, make_group_norm, make_activation,
    make_multiply, make_gather, make_reshape, make_dropout;

/* Lays out all that the layers need, in one reservation of memory. */
bool network_reserve(struct network *network, struct error *err);
