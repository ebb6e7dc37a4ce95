/* Batch norm and group norm, which differ only in what they take their statistics over. */
#include "engine/gpu/layer.h"
#include "engine/gpu/sums.h"

static struct norm_arguments norm_of(const struct gpu_layer *layer, size_t images)
{
    const struct operation *operation = &layer->graph->operation;
    const struct value *y = layer->y.shape;
    struct norm_arguments a = {.channels = (uint32_t)y->channels,
                               .weight = (uint32_t)layer->parameters[AT_WEIGHT].offset,
                               .bias = (uint32_t)layer->parameters[AT_BIAS].offset,
                               .activation = operation->activation,
                               .add_to_side = layer->graph->add_to_side,
                               .epsilon = (float)NORM_EPSILON};
    if (operation->kind == OPERATION_GROUP_NORM) {
        a.sets = (uint32_t)images;
        a.rows = (uint32_t)value_positions(y);
        a.width = (uint32_t)(y->channels / operation->groups);
        a.is_measured = true;
    } else {
        a.sets = a.width = 1;
        a.rows = (uint32_t)(images * value_positions(y));
        a.running_mean = (uint32_t)layer->parameters[AT_RUNNING_MEAN].offset;
        a.running_variance = (uint32_t)layer->parameters[AT_RUNNING_VARIANCE].offset;
        a.momentum = (float)BATCH_NORM_MOMENTUM;
        a.is_measured = layer->network->is_training && batch_norm_measures(layer->graph, images);
    }
    a.chunks = (uint32_t)chunks_for(a.rows);
    return a;
}

static size_t group_total(struct norm_arguments a)
{
    return (size_t)a.sets * (a.channels / a.width);
}

static size_t sum_total(struct norm_arguments a)
{
    return (size_t)a.sets * a.chunks * a.channels;
}

static void plan(struct gpu_layer *layer)
{
    const struct gpu_network *network = layer->network;
    const struct norm_arguments a = norm_of(layer, network->capacity);
    device_grow(network->device, layer->saved, group_total(a), sizeof(struct norm_statistics));
    device_grow(network->device, network->sums, sum_total(a), sizeof(struct norm_sums));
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
