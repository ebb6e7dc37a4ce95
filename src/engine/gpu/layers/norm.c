/* Batch norm, group norm and affine maps, which differ only in what they take their statistics
 * over. */
#include "engine/gpu/layer.h"
#include "engine/gpu/sums.h"

static struct norm_arguments norm_of(const struct gpu_layer *layer, size_t images)
{
    const struct node *node = layer->node;
    const bool by_image = node->op == OP_GROUP_NORM;
    const size_t rows = shape_positions(node->shape) * (by_image ? 1 : images);
    return (struct norm_arguments){
        .sets = by_image ? (uint32_t)images : 1,
        .rows = (uint32_t)rows,
        .chunks = (uint32_t)chunks_for(rows),
        .channels = (uint32_t)node->shape.channels,
        .width = by_image ? (uint32_t)(node->shape.channels / node->groups) : 1,
        .weight = offset_of(layer, AT_WEIGHT),
        .bias = offset_of(layer, AT_BIAS),
        .running_mean = offset_of(layer, AT_MEAN),
        .running_variance = offset_of(layer, AT_VARIANCE),
        .curve = curve_of(layer),
        .add = adds_to(layer, 0),
        .add_to_side = adds_to(layer, 1),
        .is_measured = by_image || batch_norm_measures(node, images, layer->network->is_training),
        .epsilon = (float)node->epsilon,
        .momentum = node->tensors[AT_MEAN] ? (float)node->momentum : 0,
        .scale = (float)node->scale,
        .shift = (float)node->shift,
    };
}

static size_t group_total(struct norm_arguments a)
{
    return (size_t)a.sets * (a.channels / a.width);
}

static size_t sum_total(struct norm_arguments a)
{
    return (size_t)a.sets * a.chunks * a.channels;
}

static bool plan(struct gpu_layer *layer, struct error *err)
{
    const struct node *node = layer->node;
    if (node->tensors[AT_MEAN] &&
        (node->op == OP_GROUP_NORM || (node->momentum < 0 && !node->frozen)))
        return fail_usage(err, "the GPU engine has no %s, which %s is; set device_name: cpu",
                          node->op == OP_GROUP_NORM ? "instance norm with running statistics"
                                                    : "batch norm without a momentum",
                          node->name.text);
    const struct gpu_network *network = layer->network;
    const struct norm_arguments a = norm_of(layer, network->capacity);
    device_grow(network->device, layer->saved, group_total(a), sizeof(struct norm_statistics));
    device_grow(network->device, network->sums, sum_total(a), sizeof(struct norm_sums));
    return true;
}

static void forward(struct gpu_layer *layer)
{
    const struct gpu_network *network = layer->network;
    const struct norm_arguments a = norm_of(layer, network->batch);
    const struct buffer *parameters = network->parameters.values, *x = layer->x.data;
    if (a.is_measured) {
        LAUNCH(network->device, norm_moments, sum_total(a), a, x, network->sums);
        LAUNCH(network->device, norm_measure, group_total(a), a, x, network->sums, parameters,
               layer->saved);
    } else {
        LAUNCH(network->device, norm_recall, group_total(a), a, parameters, layer->saved);
    }
    LAUNCH(network->device, norm_apply, count_of(layer, layer->y), a, parameters, layer->saved, x,
           layer->side.data, layer->y.data);
}

static void backward(struct gpu_layer *layer)
{
    const struct gpu_network *network = layer->network;
    const struct norm_arguments a = norm_of(layer, network->batch);
    const struct buffer *parameters = network->parameters.values, *x = layer->x.data;
    LAUNCH(network->device, norm_differentiate, sum_total(a), a, parameters, layer->saved, x,
           layer->side.data, layer->y.gradient, network->sums);
    LAUNCH(network->device, norm_gather, a.channels + group_total(a), a, parameters, network->sums,
           network->parameters.gradients, layer->saved);
    LAUNCH(network->device, norm_backward, count_of(layer, layer->y), a, parameters, layer->saved,
           x, layer->y.gradient, wanted_gradient(layer->x), wanted_gradient(layer->side));
}

const struct gpu_layer_type gpu_norm = {plan, forward, backward};
