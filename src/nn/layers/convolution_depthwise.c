/* A convolution in which each channel sees only itself. */
#include <string.h>

#include "nn/layers/convolution.h"

/* The commonest shapes have kernels that take a strip of outputs at a time. */
static bool goes_in_strips(const struct convolution *convolution)
{
    const struct square window = convolution->window;
    return (window.side == 3 || window.side == 5) && window.stride <= 2 &&
           window.padding < window.side && convolution->width >= MIN_STRIP_WIDTH;
}

/* The rows of taps that fall inside the input, for one row of outputs. */
static struct range tap_rows(const struct convolution *convolution, size_t row)
{
    const struct square window = convolution->window;
    const size_t top = row * window.stride,
                 bottom = convolution->layer.input->height + window.padding;
    return (struct range){window.padding - min_size(top, window.padding),
                          min_size(window.side, bottom - top)};
}

/* With `spare`, a slab for what falls outside the input's gradient, it is for the backward pass. */
static void find_strip(struct strip *strip, const struct convolution *convolution, size_t block,
                       size_t row, struct range columns, float *spare)
{
    const struct value *x = convolution->layer.input, *y = convolution->layer.output;
    const struct square window = convolution->window;
    const struct range taps = tap_rows(convolution, row);
    strip->side = window.side;
    strip->stride = window.stride;
    strip->rows = range_length(taps);
    strip->width = range_length(columns);
    strip->images = convolution->layer.pass->batch;
    strip->slab = y->slab;
    strip->tap_size = parameter_tap_size(convolution->weight);
    strip->x_ahead = window.stride * x->width * x->slab;
    strip->y_ahead = y->width * y->slab;
    strip->y =
        (spare ? y->gradient : y->data) + value_offset(y, block, row * y->width + columns.first);
    strip->bias = convolution_bias(convolution, block);
    const size_t first_tap = taps.first * window.side * strip->tap_size + block * BLOCK;
    strip->weights = convolution->weight->values + first_tap;
    strip->weight_gradient = convolution->weight->gradient + first_tap;

    const size_t top = row * window.stride + taps.first - window.padding;
    for (size_t i = 0; i < (strip->width - 1) * window.stride + window.side; i++) {
        const size_t column = columns.first * window.stride + i - window.padding; /* May wrap. */
        const bool inside = column < x->width;
        for (size_t j = 0; j < strip->rows; j++) {
            const size_t at = value_offset(x, block, (top + j) * x->width + column);
            strip->x[j][i] = inside ? x->data + at : (float *)convolution->layer.pass->zeros;
            strip->dx[j][i] = inside && x->wants_gradient ? x->gradient + at : spare;
        }
    }
}

static void run_strips(const struct convolution *convolution, size_t block, size_t row,
                       float *spare)
{
    const struct depthwise_kernels *kernels = convolution->layer.pass->kernels->depthwise;
    const size_t count = divide_up(convolution->width, STRIP_WIDTH);
    struct strip strip;
    for (size_t i = 0; i < count; i++) {
        find_strip(&strip, convolution, block, row, share_of(convolution->width, i, count), spare);
        (spare ? kernels->backward : kernels->forward)(&strip);
    }
}

static void forward_in_strips(const struct convolution *convolution, size_t block)
{
    for (size_t row = 0; row < convolution->height; row++)
        run_strips(convolution, block, row, NULL);
}

/* The input's gradient is cleared just ahead of the strips that add to it. */
static void backward_in_strips(const struct convolution *convolution, size_t block, float *spare)
{
    const struct value *x = convolution->layer.input;
    const struct square window = convolution->window;
    size_t cleared = x->wants_gradient && !convolution->layer.add_to_input ? 0 : x->height;
    for (size_t row = 0; row < convolution->height; row++) {
        const size_t reached = row + 1 < convolution->height
                                   ? row * window.stride + window.side - window.padding
                                   : x->height;
        for (; cleared < min_size(reached, x->height); cleared++)
            memset(x->gradient + value_offset(x, block, cleared * x->width), 0,
                   x->width * x->slab * sizeof(float));
        run_strips(convolution, block, row, spare);
    }
}

static void forward_by_links(const struct convolution *convolution, size_t block)
{
    const struct pass *pass = convolution->layer.pass;
    const struct value *x = convolution->layer.input, *y = convolution->layer.output;
    const float *weights = convolution->weight->values + block * BLOCK;
    const size_t tap_size = parameter_tap_size(convolution->weight);

    for (size_t position = 0; position < value_positions(y); position++) {
        struct term terms[MAX_WINDOW_TAPS];
        size_t count = 0;
        FOR_EACH_LINK (link, links_in(&convolution->links.by_output, position))
            terms[count++] = (struct term){x->data + value_offset(x, block, link->input),
                                           weights + link->tap * tap_size};
        pass->kernels->window->depthwise_fma(y->data + value_offset(y, block, position), terms,
                                             count, convolution_bias(convolution, block), false,
                                             pass->batch);
    }
}

static void forward_task(void *context, size_t block, size_t thread)
{
    (void)thread;
    (goes_in_strips(context) ? forward_in_strips : forward_by_links)(context, block);
}

/* Both gradients, an input position at a time: they read the same slabs of the output's. */
static void backward_by_links(const struct convolution *convolution, size_t block)
{
    const struct layer *layer = &convolution->layer;
    const struct window_kernels *kernels = layer->pass->kernels->window;
    const struct value *x = layer->input, *y = layer->output;
    const struct parameter *weight = convolution->weight;
    const size_t tap_size = parameter_tap_size(weight), batch = layer->pass->batch;

    for (size_t position = 0; position < value_positions(x); position++) {
        struct term terms[MAX_WINDOW_TAPS];
        size_t count = 0, at = value_offset(x, block, position);
        FOR_EACH_LINK (link, links_in(&convolution->links.by_input, position)) {
            const float *dy = y->gradient + value_offset(y, block, link->output);
            size_t tap = link->tap * tap_size + block * BLOCK;
            kernels->correlate(weight->gradient + tap, x->data + at, dy, batch);
            terms[count++] = (struct term){dy, weight->values + tap};
        }
        if (x->wants_gradient)
            kernels->depthwise_fma(x->gradient + at, terms, count, NULL, layer->add_to_input,
                                   batch);
    }
}

static void backward_task(void *context, size_t block, size_t thread)
{
    const struct convolution *convolution = context;
    const struct parameter *weight = convolution->weight;
    if (convolution->bias)
        convolution_bias_task(context, block, thread);
    for (size_t tap = 0; tap < weight->taps; tap++)
        memset(weight->gradient + tap * parameter_tap_size(weight) + block * BLOCK, 0,
               BLOCK * sizeof(float));
    if (goes_in_strips(convolution))
        backward_in_strips(convolution, block, layer_scratch(&convolution->layer, thread));
    else
        backward_by_links(convolution, block);
}

static bool prepare(struct network *network, struct convolution *convolution, struct error *err)
{
    (void)network, (void)err;
    convolution->layer.needs.scratch = convolution->layer.input->slab;
    return true;
}

const struct method depthwise_method = {
    .type = {.forward_block = forward_task, .backward_block = backward_task},
    .prepare = prepare,
    .uses_links = true,
};
