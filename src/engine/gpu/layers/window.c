/* Layers that slide a window: convolutions, linear layers and max pooling.
 *
 * A convolution unfolds its input into a row for each window, and multiplies that by the weights.
 * Going backward it unfolds again, which costs less than keeping every layer's patches. */
#include <math.h>

#include "engine/gpu/sums.h"

static struct window_arguments window_of(const struct gpu_layer *layer, bool is_backward)
{
    const size_t images = layer->network->batch;
    return (struct window_arguments){
        (uint32_t)layer->links->inputs,
        (uint32_t)layer->links->outputs,
        layer->tensors[AT_WEIGHT] ? (uint32_t)layer->tensors[AT_WEIGHT]->live_taps : 0,
        (uint32_t)layer->x.node->shape.channels,
        offset_of(layer, AT_WEIGHT),
        (uint32_t)images,
        (uint32_t)chunks_for(images * layer->links->outputs),
        layer->node->curve.function == RELU ? 0 : -INFINITY,
        is_backward,
        adds_to(layer, 0),
    };
}

/* Numbers the live taps in turn, as the weights have them. */
static void skip_dead_taps(struct links *links, const struct placement *weight)
{
    const struct parameter *parameter = weight->parameter;
    if (!parameter->dead_taps || weight->live_taps == parameter->taps)
        return;
    const size_t count = links->by_tap.starts[parameter->taps];
    for (size_t i = 0; i < count; i++) {
        links->by_output.items[i].tap =
            (uint32_t)tap_rank(parameter, links->by_output.items[i].tap);
        links->by_input.items[i].tap = (uint32_t)tap_rank(parameter, links->by_input.items[i].tap);
    }
    for (size_t tap = 0; tap < parameter->taps; tap++)
        if (!parameter->dead_taps[tap])
            links->by_tap.starts[tap_rank(parameter, tap) + 1] = links->by_tap.starts[tap + 1];
}

static bool plan_links(struct gpu_layer *layer, struct links *links, struct error *err)
{
    if (!links_create(links, layer->node, &layer->network->weights->graph->allocations, err))
        return false;
    if (layer->tensors[AT_WEIGHT])
        skip_dead_taps(links, layer->tensors[AT_WEIGHT]);
    *layer->links =
        gpu_links_plan(layer->network->device, links, shape_positions(layer->x.node->shape),
                       shape_positions(layer->node->shape));
    return true;
}

static bool max_pool_plan(struct gpu_layer *layer, struct error *err)
{
    device_grow(layer->network->device, layer->saved,
                size_product(shape_elements(layer->node->shape), layer->network->capacity), 1);
    return plan_links(layer, &(struct links){0}, err);
}

static void max_pool_forward(struct gpu_layer *layer)
{
    const struct gpu_groups links = layer->links->by_output;
    LAUNCH(layer->network->device, max_pool, count_of(layer, layer->y), window_of(layer, false),
           links.starts, links.items, layer->x.data, layer->y.data, layer->saved);
}

static void max_pool_backward(struct gpu_layer *layer)
{
    const struct gpu_groups links = layer->links->by_input;
    LAUNCH(layer->network->device, max_pool_backward, count_of(layer, layer->x),
           window_of(layer, true), links.starts, links.items, layer->y.gradient, layer->saved,
           layer->x.gradient);
}

const struct gpu_layer_type gpu_max_pool = {max_pool_plan, max_pool_forward, max_pool_backward};

static size_t rows_of(const struct gpu_layer *layer)
{
    return layer->network->batch * layer->links->outputs;
}

static const struct buffer *unfolded(const struct gpu_layer *layer)
{
    const struct gpu_groups links = layer->links->by_output;
    const struct window_arguments a = window_of(layer, false);
    if (layer->is_own_patches)
        return layer->x.data;
    LAUNCH(layer->network->device, unfold, rows_of(layer) * a.channels, a, links.starts,
           links.items, layer->x.data, layer->network->patches);
    return layer->network->patches;
}

static void add_bias(const struct gpu_layer *layer)
{
    const struct column_arguments a = {.columns = (uint32_t)layer->node->shape.channels,
                                       .from = offset_of(layer, AT_BIAS)};
    if (layer->tensors[AT_BIAS])
        LAUNCH(layer->network->device, add_bias, count_of(layer, layer->y), a,
               layer->network->parameters.values, layer->y.data);
}

static bool convolution_plan(struct gpu_layer *layer, struct error *err)
{
    const struct gpu_network *network = layer->network;
    const struct placement *weight = layer->tensors[AT_WEIGHT];
    struct links links;
    if (!plan_links(layer, &links, err))
        return false;
    const size_t inputs = layer->links->inputs, outputs = layer->links->outputs;
    layer->is_own_patches =
        outputs * weight->live_taps == inputs && links.by_output.starts[outputs] == inputs;
    for (size_t i = 0; layer->is_own_patches && i < inputs; i++)
        layer->is_own_patches = links.by_output.items[i].input == i;
    if (!layer->is_own_patches)
        device_grow(network->device, network->patches,
                    size_product(outputs * network->capacity, weight->live_rows), sizeof(float));
    return plan_sums(layer, err);
}

static void convolution_forward(struct gpu_layer *layer)
{
    const struct gpu_network *network = layer->network;
    const struct placement *weight = layer->tensors[AT_WEIGHT];
    device_multiply(network->device,
                    (struct matrix_product){rows_of(layer),
                                            layer->node->shape.channels,
                                            weight->live_rows,
                                            {unfolded(layer)},
                                            {network->parameters.values, weight->offset},
                                            {layer->y.data},
                                            .rough = network->rough});
    add_bias(layer);
}

static void convolution_backward(struct gpu_layer *layer)
{
    const struct gpu_network *network = layer->network;
    const struct placement *weight = layer->tensors[AT_WEIGHT];
    const size_t rows = rows_of(layer), depth = weight->live_rows,
                 outputs = layer->node->shape.channels;
    const struct buffer *dy = layer->y.gradient;
    sum_gradient(layer, AT_BIAS);
    device_multiply(network->device,
                    (struct matrix_product){depth,
                                            outputs,
                                            rows,
                                            {unfolded(layer), .transposed = true},
                                            {dy},
                                            {network->parameters.gradients, weight->offset},
                                            .rough = network->rough});
    if (!wanted_gradient(layer->x))
        return;
    device_multiply(
        network->device,
        (struct matrix_product){rows,
                                depth,
                                outputs,
                                {dy},
                                {network->parameters.values, weight->offset, .transposed = true},
                                {layer->is_own_patches ? layer->x.gradient : network->patches},
                                layer->is_own_patches && adds_to(layer, 0),
                                network->rough});
    const struct gpu_groups links = layer->links->by_input;
    if (!layer->is_own_patches)
        LAUNCH(network->device, fold, count_of(layer, layer->x), window_of(layer, true),
               links.starts, links.items, network->patches, layer->x.gradient);
}

const struct gpu_layer_type gpu_convolution = {convolution_plan, convolution_forward,
                                               convolution_backward};

static size_t depthwise_weights(const struct gpu_layer *layer)
{
    return layer->tensors[AT_WEIGHT]->live_taps * layer->node->shape.channels;
}

static bool depthwise_plan(struct gpu_layer *layer, struct error *err)
{
    const struct gpu_network *network = layer->network;
    struct links links;
    if (!plan_links(layer, &links, err))
        return false;
    layer->links->by_tap =
        gpu_groups_plan(network->device, links.by_tap, layer->tensors[AT_WEIGHT]->live_taps);
    device_grow(network->device, network->sums,
                chunks_for(network->capacity * layer->links->outputs) * depthwise_weights(layer),
                sizeof(float));
    return true;
}

static void depthwise_forward(struct gpu_layer *layer)
{
    const struct gpu_network *network = layer->network;
    const struct gpu_groups links = layer->links->by_output;
    LAUNCH(network->device, depthwise, count_of(layer, layer->y), window_of(layer, false),
           links.starts, links.items, network->parameters.values, layer->x.data, layer->y.data);
    add_bias(layer);
}

static void depthwise_backward(struct gpu_layer *layer)
{
    const struct gpu_network *network = layer->network;
    const struct gpu_links *links = layer->links;
    const struct window_arguments a = window_of(layer, true);
    const struct column_arguments chunks = {a.chunks, (uint32_t)depthwise_weights(layer),
                                            .to = a.weight};
    sum_gradient(layer, AT_BIAS);
    LAUNCH(network->device, depthwise_weight_sums, chunks.rows * chunks.columns, a,
           links->by_tap.starts, links->by_tap.items, layer->x.data, layer->y.gradient,
           network->sums);
    LAUNCH(network->device, sum_columns, chunks.columns, chunks, network->sums,
           network->parameters.gradients);
    if (wanted_gradient(layer->x))
        LAUNCH(network->device, depthwise, count_of(layer, layer->x), a, links->by_input.starts,
               links->by_input.items, network->parameters.values, layer->y.gradient,
               layer->x.gradient);
}

const struct gpu_layer_type gpu_depthwise = {depthwise_plan, depthwise_forward, depthwise_backward};
