/* Convolutions and linear layers. A dense one is a matrix product with a row for each window. */
#include <string.h>

#include "engine/gpu/layer.h"
#include "engine/gpu/sums.h"

static size_t inputs_of(const struct gpu_layer *layer)
{
    return shape_positions(layer->x.node->shape);
}

static size_t outputs_of(const struct gpu_layer *layer)
{
    return shape_positions(layer->node->shape);
}

/* Lists what each tap reads, going forward and going backward. The live taps are numbered in turn,
 * as the weights have them. */
static bool plan_tables(struct gpu_layer *layer, struct error *err)
{
    const struct gpu_network *network = layer->network;
    const struct placement *weight = layer->tensors[AT_WEIGHT];
    const size_t inputs = inputs_of(layer), outputs = outputs_of(layer), taps = weight->live_taps;
    struct links links;
    if (!links_create(&links, layer->node, &network->weights->graph->allocations, err))
        return false;
    const struct link_range all = {links.by_output.items,
                                   links.by_output.items + links.by_output.starts[outputs]};
    bool in_order = outputs * taps == inputs && all.first + inputs == all.end;
    for (size_t i = 0; in_order && i < inputs; i++)
        in_order = all.first[i].input == i;
    if (in_order && !node_is_depthwise(layer->node))
        return true;

    uint32_t *forward = weights_allocate(network->weights, (outputs + inputs) * taps,
                                         sizeof *forward, err),
             *backward = forward ? forward + outputs * taps : NULL;
    if (!forward)
        return false;
    memset(forward, 0xff, (outputs + inputs) * taps * sizeof *forward);
    FOR_EACH_LINK (link, all) {
        const size_t tap = tap_rank(weight->parameter, link->tap);
        forward[link->output * taps + tap] = link->input;
        backward[link->input * taps + tap] = link->output;
    }
    layer->reads = (struct tap_table){
        device_plan_table(network->device, forward, outputs * taps, sizeof *forward), outputs,
        inputs};
    layer->is_read_by = (struct tap_table){
        device_plan_table(network->device, backward, inputs * taps, sizeof *backward), inputs,
        outputs};
    return true;
}

/* Without tables, the input is its own windows. */
static struct operand windows_of(const struct gpu_layer *layer, bool transposed)
{
    struct operand windows = {layer->x.data, .transposed = transposed};
    if (layer->reads.entries) {
        windows.taps = layer->tensors[AT_WEIGHT]->live_taps;
        windows.sources = &layer->reads;
    }
    return windows;
}

static struct matrix_product forward_product(const struct gpu_layer *layer, size_t batch)
{
    const struct gpu_network *network = layer->network;
    const struct placement *weight = layer->tensors[AT_WEIGHT], *bias = layer->tensors[AT_BIAS];
    return (struct matrix_product){batch * outputs_of(layer),
                                   layer->node->shape.channels,
                                   weight->live_rows,
                                   windows_of(layer, false),
                                   {network->parameters.values, weight->offset},
                                   {layer->y.data},
                                   network->room,
                                   .rough = network->rough,
                                   bias ? &bias->offset : NULL};
}

static struct matrix_product weight_product(const struct gpu_layer *layer, size_t batch)
{
    const struct gpu_network *network = layer->network;
    const struct placement *weight = layer->tensors[AT_WEIGHT];
    return (struct matrix_product){weight->live_rows,
                                   layer->node->shape.channels,
                                   batch * outputs_of(layer),
                                   windows_of(layer, true),
                                   {layer->y.gradient},
                                   {network->parameters.gradients, weight->offset},
                                   layer->room,
                                   .rough = network->rough};
}

static struct matrix_product input_product(const struct gpu_layer *layer, size_t batch)
{
    const struct gpu_network *network = layer->network;
    const struct placement *weight = layer->tensors[AT_WEIGHT];
    struct matrix_product p = {batch * outputs_of(layer),
                               weight->live_rows,
                               layer->node->shape.channels,
                               {layer->y.gradient},
                               {network->parameters.values, weight->offset, true},
                               {layer->x.gradient},
                               network->room,
                               adds_to(layer, 0),
                               network->rough};
    if (layer->is_read_by.entries) {
        p.rows = batch * inputs_of(layer);
        p.columns = layer->x.node->shape.channels;
        p.a.taps = p.b.taps = weight->live_taps;
        p.a.sources = &layer->is_read_by;
        p.b.tap_stride = p.columns * p.depth;
        p.depth *= weight->live_taps;
    }
    return p;
}

static bool convolution_plan(struct gpu_layer *layer, struct error *err)
{
    const struct gpu_network *network = layer->network;
    if (!plan_tables(layer, err))
        return false;
    const struct matrix_product all[] = {forward_product(layer, network->capacity),
                                         input_product(layer, network->capacity),
                                         weight_product(layer, network->capacity)};
    for (const struct matrix_product *p = all; p < all + COUNT_OF(all); p++)
        device_grow(network->device, p->room == layer->room ? layer->room : network->room,
                    product_room(p->rows, p->columns, p->depth), sizeof(float));
    return plan_sums(layer, err);
}

static void convolution_forward(struct gpu_layer *layer)
{
    device_multiply(layer->network->device, forward_product(layer, layer->network->batch));
}

static void convolution_weights(struct gpu_layer *layer)
{
    device_multiply(layer->network->device, weight_product(layer, layer->network->batch));
    sum_gradient(layer, AT_BIAS);
}

static void convolution_backward(struct gpu_layer *layer)
{
    if (wanted_gradient(layer->x))
        device_multiply(layer->network->device, input_product(layer, layer->network->batch));
}

const struct gpu_layer_type gpu_convolution = {convolution_plan, convolution_forward,
                                               convolution_backward, convolution_weights};

static struct depthwise_arguments depthwise_of(const struct gpu_layer *layer,
                                               struct tap_table table)
{
    return (struct depthwise_arguments){divisor_of(table.positions),
                                        (uint32_t)table.sources,
                                        (uint32_t)layer->tensors[AT_WEIGHT]->live_taps,
                                        (uint32_t)layer->node->shape.channels,
                                        offset_of(layer, AT_WEIGHT),
                                        ABSENT};
}

static size_t depthwise_size(const struct gpu_layer *layer)
{
    return layer->tensors[AT_WEIGHT]->live_taps * layer->node->shape.channels;
}

static bool depthwise_plan(struct gpu_layer *layer, struct error *err)
{
    const struct gpu_network *network = layer->network;
    device_grow(network->device, layer->room,
                chunks_room(depthwise_size(layer), network->capacity * outputs_of(layer)),
                sizeof(float));
    return plan_tables(layer, err) && plan_sums(layer, err);
}

static void depthwise_forward(struct gpu_layer *layer)
{
    const struct gpu_network *network = layer->network;
    struct depthwise_arguments a = depthwise_of(layer, layer->reads);
    a.bias = offset_of(layer, AT_BIAS);
    LAUNCH(network->device, depthwise, count_of(layer, layer->y), a, layer->reads.entries,
           network->parameters.values, layer->x.data, layer->y.data);
}

static void depthwise_weights(struct gpu_layer *layer)
{
    const struct gpu_network *network = layer->network;
    const struct buffer *gradients = network->parameters.gradients;
    struct depthwise_arguments a = depthwise_of(layer, layer->reads);
    a.rows = (uint32_t)(network->batch * outputs_of(layer));
    a.chunks = (uint32_t)chunks_for(depthwise_size(layer), a.rows);
    const struct column_arguments chunks = {a.chunks, (uint32_t)depthwise_size(layer),
                                            .to = a.weight};
    const size_t sums = (size_t)chunks.rows * chunks.columns;
    LAUNCH_TEAMS(network->device, depthwise_sums, sums, members_for(sums, a.rows / a.chunks), a,
                 layer->reads.entries, layer->x.data, layer->y.gradient,
                 a.chunks > 1 ? layer->room : gradients);
    if (a.chunks > 1)
        LAUNCH_TEAMS(network->device, sum_columns, chunks.columns,
                     members_for(chunks.columns, a.chunks), chunks, layer->room, NULL, gradients);
    sum_gradient(layer, AT_BIAS);
}

static void depthwise_backward(struct gpu_layer *layer)
{
    const struct gpu_network *network = layer->network;
    struct depthwise_arguments a = depthwise_of(layer, layer->is_read_by);
    a.add = adds_to(layer, 0);
    if (wanted_gradient(layer->x))
        LAUNCH(network->device, depthwise, count_of(layer, layer->x), a, layer->is_read_by.entries,
               network->parameters.values, layer->y.gradient, layer->x.gradient);
}

const struct gpu_layer_type gpu_depthwise = {depthwise_plan, depthwise_forward, depthwise_backward,
                                             depthwise_weights};
