/* A convolution in which each channel sees only itself. */
#include <string.h>

#include "nn/layers/convolution.h"

static void forward_task(void *context, size_t block, size_t thread)
{
    (void)thread;
    const struct convolution *convolution = context;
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

static void forward(struct layer *layer)
{
    layer_run(layer, value_blocks(layer->output), forward_task);
}

/* Both gradients, an input position at a time: they read the same slabs of the output's. */
static void backward_task(void *context, size_t block, size_t thread)
{
    const struct convolution *convolution = context;
    const struct layer *layer = &convolution->layer;
    const struct window_kernels *kernels = layer->pass->kernels->window;
    const struct value *x = layer->input, *y = layer->output;
    const struct parameter *weight = convolution->weight;
    const size_t tap_size = parameter_tap_size(weight), batch = layer->pass->batch;

    if (convolution->bias)
        convolution_bias_task(context, block, thread);
    for (size_t tap = 0; tap < weight->taps; tap++)
        memset(weight->gradient + tap * tap_size + block * BLOCK, 0, BLOCK * sizeof(float));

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

static void backward(struct layer *layer)
{
    layer_run(layer, value_blocks(layer->output), backward_task);
}

static bool suits(const struct value *x, const struct convolution_options *options)
{
    (void)x;
    return options->depthwise;
}

static bool prepare(struct network *network, struct convolution *convolution)
{
    const struct layer *layer = &convolution->layer;
    if (layer->input->channels != layer->output->channels)
        return build_fail(network,
                          "a depthwise convolution keeps its %zu channels; it cannot make %zu",
                          layer->input->channels, layer->output->channels);
    if (convolution->weight->taps > MAX_WINDOW_TAPS)
        return build_fail(network, "a depthwise convolution has at most %d taps", MAX_WINDOW_TAPS);
    return true;
}

const struct method depthwise_method = {
    .type = {forward, backward, convolution_release, .can_add_to_input = true},
    .suits = suits,
    .prepare = prepare,
    .uses_links = true,
};
