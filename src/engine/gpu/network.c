#include "engine/gpu/network.h"

/* A copy only changes the CPU's layout, so it has no row. */
static const struct gpu_layer_type *const types[] = {
    [OPERATION_CONVOLUTION] = &gpu_convolution,
    [OPERATION_DEPTHWISE] = &gpu_depthwise,
    [OPERATION_MAX_POOL] = &gpu_max_pool,
    [OPERATION_AVERAGE_POOL] = &gpu_average_pool,
    [OPERATION_BATCH_NORM] = &gpu_norm,
    [OPERATION_GROUP_NORM] = &gpu_norm,
    [OPERATION_ACTIVATION] = &gpu_activation,
    [OPERATION_DROPOUT] = &gpu_dropout,
    [OPERATION_GATE] = &gpu_gate,
};

static const struct gpu_layer_type *type_of(const struct gpu_layer *layer)
{
    return types[layer->graph->operation.kind];
}

static struct gpu_value value_for(const struct gpu_network *self, const struct value *value)
{
    if (!value || value->is_input)
        return (struct gpu_value){value, value ? self->input : NULL};
    return self->layers[value->producer].y;
}

static bool is_free_at(const struct gpu_network *self, const struct buffer *buffer, size_t index)
{
    for (size_t i = 0; i < index; i++)
        if (self->layers[i].y.gradient == buffer && self->layers[i].y.shape->last_use >= index)
            return false;
    return true;
}

/* A gradient lives from its value's last use back to its producer, so most can share a buffer. They
 * share only one of their own size, which lets a checker see every stray access. */
static struct buffer *plan_gradient(struct gpu_network *self, size_t index, size_t count)
{
    for (size_t i = 0; i < index; i++) {
        struct buffer *buffer = self->layers[i].y.gradient;
        if (buffer && buffer->bytes == count * sizeof(float) && is_free_at(self, buffer, index))
            return buffer;
    }
    return device_plan(self->device, count, sizeof(float));
}

static void plan_layer(struct gpu_network *self, size_t index)
{
    const struct layer *graph = self->graph->layers[index];
    struct gpu_layer *layer = &self->layers[index];
    *layer = (struct gpu_layer){self,
                                graph,
                                self->parameters.places + graph->first_parameter,
                                value_for(self, graph->input),
                                value_for(self, graph->side),
                                {graph->output, self->input},
                                device_plan(self->device, 0, 1)};
    if (!type_of(layer))
        return;
    const size_t count = value_count(graph->output, self->capacity);
    layer->y.gradient = plan_gradient(self, index, count);
    /* With no backward pass, the data live no longer than a gradient would. */
    layer->y.data =
        self->trains ? device_plan(self->device, count, sizeof(float)) : layer->y.gradient;
    if (type_of(layer)->plan)
        type_of(layer)->plan(layer);
}

bool gpu_network_plan(struct gpu_network *self, struct error *err)
{
    struct device *device = self->device;
    struct network *graph = self->graph;
    if (!gpu_parameters_plan(&self->parameters, device, graph, self->trains, err) ||
        !(self->layers = network_allocate(graph, graph->layer_count, sizeof *self->layers, err)))
        return false;
    self->input = device_plan(device, value_count(&graph->input, self->capacity), sizeof(float));
    self->picks = device_plan(device, self->capacity, sizeof(struct pick));
    self->patches = device_plan(device, 0, 1);
    self->unpooled = device_plan(device, 0, 1);
    self->sums = device_plan(device, 0, 1);
    for (size_t i = 0; i < graph->layer_count; i++)
        plan_layer(self, i);
    self->logits = value_for(self, graph->output).data;
    self->logit_gradient = value_for(self, graph->output).gradient;
    return true;
}

void gpu_network_forward(struct gpu_network *self, size_t batch, bool is_training)
{
    self->batch = batch;
    self->is_training = is_training;
    self->draws = 0;
    for (size_t i = 0; i < self->graph->layer_count; i++)
        if (type_of(&self->layers[i]))
            type_of(&self->layers[i])->forward(&self->layers[i]);
}

void gpu_network_backward(struct gpu_network *self)
{
    for (size_t i = self->graph->layer_count; i-- > 0;)
        if (self->layers[i].y.shape->wants_gradient)
            type_of(&self->layers[i])->backward(&self->layers[i]);
}

void gpu_network_count_batch(const struct gpu_network *self, size_t batch)
{
    for (size_t i = 0; i < self->graph->layer_count; i++) {
        const struct layer *layer = self->graph->layers[i];
        if (layer->operation.kind == OPERATION_BATCH_NORM && batch_norm_measures(layer, batch))
            self->graph->parameters[layer->first_parameter + AT_BATCHES_TRACKED]->counter++;
    }
}
