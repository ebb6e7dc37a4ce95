/* Max and average pooling. */
#include <math.h>
#include <string.h>

#include "nn/layers/convolution.h"

struct pooling {
    struct layer layer;
    struct links links;
    float floor; /* Max pooling: 0 makes it a ReLU too. */
    float share; /* Average pooling: padding counts towards the mean, as in PyTorch. */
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
        layer->pass->kernels->window->maximum(y->data + at, (uint8_t *)layer->saved + at, sources,
                                              count, self->floor, layer->pass->batch * BLOCK);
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
        FOR_EACH_LINK (link, range)
            pass->kernels->window->scale(y->data + value_offset(y, block, position),
                                         x->data + value_offset(x, block, link->input), self->share,
                                         link > range.first, pass->batch * BLOCK);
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
            if (self->share > 0)
                kernels->scale(dx, y->gradient + at, self->share, add, count);
            else
                kernels->max_pool_backward(dx, y->gradient + at, (uint8_t *)layer->saved + at,
                                           choice_of(self, link), add, count);
            add = true;
        }
        if (!add)
            memset(dx, 0, count * sizeof *dx);
    }
}

static const struct layer_type maximum_type = {
    .forward_block = maximum_task, .backward_block = backward_task, .can_add_to_input = true};
static const struct layer_type average_type = {
    .forward_block = average_task, .backward_block = backward_task, .can_add_to_input = true};

static struct pooling *append(struct network *network, const struct layer_type *type,
                              struct value *x, struct window window)
{
    x = in_blocks(network, x);
    if (!x)
        return NULL;
    if (2 * window.padding > min_size(window.height, window.width))
        return build_fail(network, "pooling's padding must be at most half of its window");
    struct value shape = {.channels = x->channels};
    if (!window_fits(network, x, window, &shape))
        return NULL;
    struct pooling *self = layer_append(network, type, sizeof *self, x, shape);
    return self && links_create(network, &self->links, x, window) ? self : NULL;
}

struct value *add_max_pool(struct network *network, struct value *x, struct window window,
                           bool relu)
{
    if (window.height * window.width > MAX_WINDOW_TAPS)
        return build_fail(network, "a max pooling window has at most %d values", MAX_WINDOW_TAPS);
    struct pooling *self = append(network, &maximum_type, x, window);
    if (!self)
        return NULL;
    struct value *y = self->layer.output;
    self->layer.operation = (struct operation){OPERATION_MAX_POOL, relu ? RELU : IDENTITY, window};
    self->floor = relu ? 0 : -INFINITY;
    self->layer.needs.saved = value_size(y) / sizeof(float);
    return y;
}

struct value *add_average_pool(struct network *network, struct value *x, struct window window)
{
    struct pooling *self = append(network, &average_type, x, window);
    if (!self)
        return NULL;
    self->layer.operation = (struct operation){OPERATION_AVERAGE_POOL, IDENTITY, window};
    self->share = 1 / (float)(window.height * window.width);
    return self->layer.output;
}

struct value *add_global_average_pool(struct network *network, struct value *x)
{
    return x ? add_average_pool(network, x, (struct window){x->height, x->width, 1, 0}) : NULL;
}
