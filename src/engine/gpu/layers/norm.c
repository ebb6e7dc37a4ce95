/* Batch norm, group norm and affine maps, which differ only in what they take their statistics
 * over. */
#include "engine/gpu/layer.h"
#include "engine/gpu/sums.h"

static struct norm_arguments norm_of(const struct gpu_layer *layer, size_t images)
{
    const struct node *node = layer->node;
    const bool by_image = node->op == OP_GROUP_NORM;
    const size_t sets = by_image ? images : 1, rows = shape_positions(node->shape) * images / sets;
    return (struct norm_arguments){
        .sets = (uint32_t)sets,
        .rows = (uint32_t)rows,
        .chunks = (uint32_t)chunks_for(
            (by_image ? layer->network->capacity : 1) * node->shape.channels, rows),
        .channels = (uint32_t)node->shape.channels,
        .width = divisor_of(by_image ? node->shape.channels / node->groups : 1),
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

static size_t teams_of(struct norm_arguments a)
{
    return (size_t)a.sets * a.chunks * a.channels;
}

/* They add up the chunks of a group too. */
static size_t members_of(struct norm_arguments a)
{
    return members_for(teams_of(a), max_size(a.rows / a.chunks, (size_t)a.chunks * a.width.value));
}

/* NULL if each team has all the values that it must add up. */
static const struct buffer *sums_of(const struct gpu_layer *layer, struct norm_arguments a)
{
    return teams_of(a) > a.channels / a.width.value ? layer->network->room : NULL;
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
    device_grow(network->device, layer->saved, (size_t)a.sets * a.channels, sizeof(struct pair));
    device_grow(network->device, network->room, teams_of(a), sizeof(struct pair));
    return true;
}

static void forward(struct gpu_layer *layer)
{
    const struct gpu_network *network = layer->network;
    const struct norm_arguments a = norm_of(layer, network->batch);
    const struct buffer *sums = sums_of(layer, a), *x = layer->x.data;
    if (sums && a.is_measured)
        LAUNCH_TEAMS(network->device, norm_moments, teams_of(a), members_of(a), a, x, sums);
    LAUNCH_TEAMS(network->device, norm_apply, teams_of(a), members_of(a), a,
                 network->parameters.values, sums, layer->saved, x, layer->side.data,
                 layer->y.data);
}

static void backward(struct gpu_layer *layer)
{
    const struct gpu_network *network = layer->network;
    const struct norm_arguments a = norm_of(layer, network->batch);
    const struct buffer *parameters = network->parameters.values, *sums = sums_of(layer, a),
                        *x = layer->x.data, *side = layer->side.data, *dy = layer->y.gradient;
    if (sums)
        LAUNCH_TEAMS(network->device, norm_slopes, teams_of(a), members_of(a), a, parameters,
                     layer->saved, x, side, dy, sums);
    LAUNCH_TEAMS(network->device, norm_backward, teams_of(a), members_of(a), a, parameters,
                 layer->saved, x, side, dy, sums, network->parameters.gradients,
                 wanted_gradient(layer->x), wanted_gradient(layer->side));
}

const struct gpu_layer_type gpu_norm = {plan, forward, backward};
