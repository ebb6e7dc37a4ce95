/* Builds convolutions and linear layers, with the best method that suits each. */
#include <math.h>

#include "nn/layers/convolution.h"

/* Packing pays only if each packed value is then used often enough. */
static const struct packed_kernels *choose_packing(const struct network *network,
                                                   const struct value *x, const struct value *y)
{
    const struct kernels *kernels = network->cpu.kernels;
    if (network->capacity * value_positions(y) < 32)
        return NULL;
    const bool wide = (x->is_input || x->channels >= BLOCK) && y->channels >= BLOCK;
    if (network->cpu.precision == PRECISION_MIXED && kernels_int16(kernels) && wide)
        return kernels->int16;
    return network->large_images && value_positions(y) > 1 ? kernels->float32 : NULL;
}

static const struct method *choose_method(const struct value *x,
                                          const struct convolution_options *options, bool packs)
{
    if (options->depthwise)
        return &depthwise_method;
    if (x->is_input)
        return &image_method;
    if (winograd_suits(x, options->window))
        return &winograd_method;
    return packs ? &tiled_method : &direct_method;
}

static bool mark_dead_taps(struct network *network, struct convolution *convolution)
{
    struct parameter *weight = convolution->weight;
    weight->dead_taps = build_allocate(network, weight->taps, sizeof(bool));
    if (!weight->dead_taps)
        return false;
    for (size_t tap = 0; tap < weight->taps; tap++) {
        struct link_range range = links_in(&convolution->links.by_tap, tap);
        weight->dead_taps[tap] = range.first == range.end;
    }
    return true;
}

static void add_parameters(struct network *network, struct convolution *convolution,
                           const struct method *method, const struct convolution_options *options,
                           bool linear)
{
    const struct window window = options->window;
    size_t inputs = options->depthwise ? 1 : convolution->layer.input->channels;
    size_t taps = window.height * window.width;
    struct initializer for_bias = {INITIAL_UNIFORM, 1 / sqrt((double)(inputs * taps))};
    struct parameter weight = {
        .rank = linear ? 2 : 4,
        .shape = {options->outputs, linear ? inputs * taps : inputs, window.height, window.width},
        .outputs = options->outputs,
        .inputs = method->flat_weights ? inputs * taps : inputs,
        .taps = method->flat_weights ? 1 : taps,
        .initializer = for_bias,
    };
    if (options->start == START_FAN_OUT)
        weight.initializer =
            (struct initializer){INITIAL_NORMAL, sqrt(2 / (double)(options->outputs * taps))};
    if (options->start == START_CLASSIFIER)
        weight.initializer.size = 1 / sqrt((double)options->outputs);
    if (options->start != START_DEFAULT)
        for_bias = (struct initializer){INITIAL_CONSTANT, 0};

    const char *name = options->name.text;
    convolution->weight = layer_add_parameter(network, name, "weight", weight);
    if (options->bias)
        convolution->bias = layer_add_vector(network, name, "bias", ROLE_PARAMETER, for_bias);
}

static struct value *append(struct network *network, struct value *x,
                            const struct convolution_options *options, bool linear)
{
    struct value shape = {.channels = options->outputs};
    if (!x || !window_fits(network, x, options->window, &shape))
        return NULL;
    const struct packed_kernels *packed = choose_packing(network, x, &shape);
    const struct method *method = choose_method(x, options, packed != NULL);

    const bool rectified = options->then == THEN_RELU_AND_POOL;
    const bool pooled = options->then != THEN_NOTHING && method->can_pool &&
                        !(network->cpu.clips && x->is_input) && shape.height > 1 && shape.width > 1;
    struct value stored = shape;
    stored.height /= pooled ? 2 : 1;
    stored.width /= pooled ? 2 : 1;
    struct convolution *convolution =
        layer_append(network, &method->type, sizeof *convolution, x, stored);
    if (!convolution)
        return NULL;
    convolution->layer.operation = (struct operation){
        options->depthwise ? OPERATION_DEPTHWISE : OPERATION_CONVOLUTION,
        pooled && rectified ? RELU : IDENTITY, options->window, options->bias, pooled};
    convolution->window = options->window;
    convolution->height = shape.height;
    convolution->width = shape.width;
    convolution->packed = packed;
    convolution->pooled = pooled;
    convolution->floor = rectified ? 0 : -INFINITY;
    struct value *y = convolution->layer.output;
    if (pooled)
        convolution->layer.needs.saved = value_size(y) / sizeof(float);

    add_parameters(network, convolution, method, options, linear);
    if (network->build_failed)
        return NULL;
    if (method->uses_links && !(links_create(network, &convolution->links, x, options->window) &&
                                mark_dead_taps(network, convolution)))
        return NULL;
    if (!method->prepare(network, convolution) ||
        (network->cpu.clips && !convolution_plan_examples(network, convolution)))
        return NULL;
    return pooled || options->then == THEN_NOTHING
               ? y
               : add_max_pool(network, y, square(2, 2, 0), rectified);
}

struct value *add_convolution(struct network *network, struct value *x,
                              struct convolution_options options)
{
    return append(network, options.depthwise ? in_blocks(network, x) : x, &options, false);
}

struct value *add_linear(struct network *network, struct value *x,
                         struct convolution_options options)
{
    if (x)
        options.window = (struct window){x->height, x->width, 1, 0};
    return append(network, x, &options, true);
}
