/* Max pooling, and the weighted means of positions: average pooling, upsampling and padding. */
#include <math.h>
#include <string.h>

#include "nn/layer.h"

struct pooling {
    struct layer layer;
    struct links links;
};

static void maximum_task(void *context, size_t block, size_t thread)
{
    (void)thread;
    const struct pooling *self = context;
    const struct layer *layer = &self->layer;
    const struct value *x = layer->input, *y = layer->output;
    for (size_t position = 0; position < value_positions(y); position++) {
        const float *sources[MAX_WINDOW_TAPS];
        size_t count = 0, at = value_offset(y, block, position);
        FOR_EACH_LINK (link, links_in(&self->links.by_output, position))
            sources[count++] = x->data + value_offset(x, block, link->input);
        layer->pass->kernels->window->maximum(
            y->data + at, (uint8_t *)layer->saved + at, sources, count,
            layer->node->curve.function == RELU ? 0 : -INFINITY, layer->pass->batch * BLOCK);
    }
}

static void average_task(void *context, size_t block, size_t thread)
{
    (void)thread;
    const struct pooling *self = context;
    const struct pass *pass = self->layer.pass;
    const struct value *x = self->layer.input, *y = self->layer.output;
    for (size_t position = 0; position < value_positions(y); position++) {
        const struct link_range range = links_in(&self->links.by_output, position);
        float *to = y->data + value_offset(y, block, position);
        if (range.first == range.end)
            memset(to, 0, pass->batch * BLOCK * sizeof *to);
        FOR_EACH_LINK (link, range)
            pass->kernels->window->scale(to, x->data + value_offset(x, block, link->input),
                                         link->weight, link > range.first, pass->batch * BLOCK);
    }
}

/* Which of its output's sources a link is: what maximum() recorded as the choice. */
static int choice_of(const struct pooling *self, const struct link *wanted)
{
    const struct link *first = links_in(&self->links.by_output, wanted->output).first,
                      *link = first;
    while (link->tap != wanted->tap)
        link++;
    return (int)(link - first);
}

static void backward_task(void *context, size_t block, size_t thread)
{
    (void)thread;
    const struct pooling *self = context;
    const struct layer *layer = &self->layer;
    const struct window_kernels *kernels = layer->pass->kernels->window;
    const struct value *x = layer->input, *y = layer->output;
    const size_t count = layer->pass->batch * BLOCK;
    for (size_t position = 0; position < value_positions(x); position++) {
        float *dx = x->gradient + value_offset(x, block, position);
        bool add = layer->add_to_input;
        FOR_EACH_LINK (link, links_in(&self->links.by_input, position)) {
            size_t at = value_offset(y, block, link->output);
            if (layer->node->op != OP_MAX_POOL)
                kernels->scale(dx, y->gradient + at, link->weight, add, count);
            else
                kernels->max_pool_backward(dx, y->gradient + at, (uint8_t *)layer->saved + at,
                                           choice_of(self, link), add, count);
            add = true;
        }
        if (!add)
            memset(dx, 0, count * sizeof *dx);
    }
}

bool make_pool(struct network *network, const struct node *node, struct error *err)
{
    static const struct layer_type maximum = {.forward_block = maximum_task,
                                              .backward_block = backward_task,
                                              .forgets_inputs = true},
                                   average = {.forward_block = average_task,
                                              .backward_block = backward_task,
                                              .forgets_inputs = true};
    struct pooling *self = layer_create(
        network, node, node->op == OP_MAX_POOL ? &maximum : &average, sizeof *self, err);
    if (self && node->op == OP_MAX_POOL)
        self->layer.needs.saved = value_size(self->layer.output) / sizeof(float);
    return self && layer_link(network, node, &self->links, err);
}
