/* Layers that follow fixed links: between positions in pooling, between channels in a gather, and
 * between both in a reshape. */
#include <math.h>

#include "engine/gpu/layer.h"
#include "graph/window.h"

static void combine(const struct gpu_layer *layer, bool is_backward)
{
    const struct gpu_network *network = layer->network;
    const struct node *node = layer->node;
    const size_t inner = node->op == OP_GATHER || node->op == OP_RESHAPE ? 1 : node->shape.channels,
                 sets = network->batch * (node->op == OP_GATHER ? shape_positions(node->shape) : 1);
    for (size_t i = node->source_count; i-- > 0;) {
        const struct gpu_value x = network->layers[node->sources[i]->index].y;
        const struct combine_arguments a = {(uint32_t)inner, .is_backward = is_backward,
                                            .add = is_backward && adds_to(layer, i),
                                            .is_partial = !is_backward && node->op == OP_GATHER};
        if (!is_backward)
            gpu_links_combine(network->device, &layer->links[i], sets, a, x.data, layer->y.data);
        else if (wanted_gradient(x))
            gpu_links_combine(network->device, &layer->links[i], sets, a, layer->y.gradient,
                              x.gradient);
    }
}

static void forward(struct gpu_layer *layer)
{
    combine(layer, false);
}

static void backward(struct gpu_layer *layer)
{
    combine(layer, true);
}

static bool window_plan(struct gpu_layer *layer, struct error *err)
{
    struct links links;
    if (!links_create(&links, layer->node, &layer->network->weights->graph->allocations, err))
        return false;
    *layer->links =
        gpu_links_plan(layer->network->device, &links, shape_positions(layer->x.node->shape),
                       shape_positions(layer->node->shape));
    return true;
}

const struct gpu_layer_type gpu_mean = {window_plan, forward, backward};

static struct pool_arguments pool_of(const struct gpu_layer *layer)
{
    return (struct pool_arguments){(uint32_t)layer->links->inputs, (uint32_t)layer->links->outputs,
                                   (uint32_t)layer->node->shape.channels,
                                   layer->node->curve.function == RELU ? 0 : -INFINITY,
                                   adds_to(layer, 0)};
}

static bool max_pool_plan(struct gpu_layer *layer, struct error *err)
{
    device_grow(layer->network->device, layer->saved,
                size_product(shape_elements(layer->node->shape), layer->network->capacity), 1);
    return window_plan(layer, err);
}

static void max_pool_forward(struct gpu_layer *layer)
{
    const struct gpu_groups links = layer->links->by_output;
    LAUNCH(layer->network->device, max_pool, count_of(layer, layer->y), pool_of(layer),
           links.starts, links.items, layer->x.data, layer->y.data, layer->saved);
}

static void max_pool_backward(struct gpu_layer *layer)
{
    const struct gpu_groups links = layer->links->by_input;
    LAUNCH(layer->network->device, max_pool_backward, count_of(layer, layer->x), pool_of(layer),
           links.starts, links.items, layer->y.gradient, layer->saved, layer->x.gradient);
}

const struct gpu_layer_type gpu_max_pool = {max_pool_plan, max_pool_forward, max_pool_backward};

/* From PyTorch's order to ours. */
static uint32_t channels_last(struct shape shape, size_t element)
{
    return (uint32_t)(element % shape_positions(shape) * shape.channels +
                      element / shape_positions(shape));
}

/* Each output is one value of one source. */
static bool copy_plan(struct gpu_layer *layer, struct error *err)
{
    const struct node *node = layer->node;
    struct allocations *memory = &layer->network->weights->graph->allocations;
    const bool gathers = node->op == OP_GATHER;
    const size_t outputs = gathers ? node->shape.channels : shape_elements(node->shape);
    struct link *first = allocate_in(memory, outputs, sizeof *first, err);
    for (size_t i = 0; first && i < node->source_count; i++) {
        const struct shape x = node->sources[i]->shape;
        const size_t inputs = gathers ? x.channels : shape_elements(x);
        struct link *end = first;
        for (size_t output = 0, source = 0; output < outputs; output++) {
            *end = gathers ? (struct link){{.weight = 1},
                                           (uint32_t)gather_source(node, output, &source),
                                           (uint32_t)output}
                           : (struct link){{.weight = 1},
                                           channels_last(x, reshape_source(node, output)),
                                           channels_last(node->shape, output)};
            end += source == i;
        }
        struct links links;
        if (!links_group(&links, (struct link_range){first, end}, inputs, outputs, memory, err))
            return false;
        layer->links[i] = gpu_links_plan(layer->network->device, &links, inputs, outputs);
    }
    return first;
}

const struct gpu_layer_type gpu_copy = {copy_plan, forward, backward};
