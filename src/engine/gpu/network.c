#include "engine/gpu/network.h"

static const struct gpu_layer_type *type_of(const struct gpu_layer *layer)
{
    static const struct gpu_layer_type *const types[OPS] = {
        [OP_CONVOLUTION] = &gpu_convolution,
        [OP_LINEAR] = &gpu_convolution,
        [OP_MAX_POOL] = &gpu_max_pool,
        [OP_AVERAGE_POOL] = &gpu_mean,
        [OP_UPSAMPLE] = &gpu_mean,
        [OP_PAD] = &gpu_mean,
        [OP_BATCH_NORM] = &gpu_norm,
        [OP_GROUP_NORM] = &gpu_norm,
        [OP_AFFINE] = &gpu_norm,
        [OP_ACTIVATION] = &gpu_activation,
        [OP_ADD] = &gpu_activation,
        [OP_MULTIPLY] = &gpu_multiply,
        [OP_GATHER] = &gpu_copy,
        [OP_RESHAPE] = &gpu_copy,
        [OP_DROPOUT] = &gpu_dropout,
    };
    return node_is_depthwise(layer->node) ? &gpu_depthwise : types[layer->node->op];
}

static bool is_free_at(const struct gpu_network *self, const struct buffer *buffer, size_t index)
{
    for (size_t i = 0; i < index; i++)
        if (self->layers[i].y.gradient == buffer && self->layers[i].node->last_use >= index)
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

static bool plan_layer(struct gpu_network *self, const struct node *node, struct error *err)
{
    const size_t count = size_product(shape_elements(node->shape), self->capacity);
    struct gpu_layer *layer = &self->layers[node->index];
    *layer = (struct gpu_layer){self, node, .y = {node}};
    /* A small layer leaves much of a GPU idle, so its weights' gradients are made beside the rest
     * of the pass. They may read the output's at any time, so no earlier layer can share that. */
    enum { MOST_ASIDE = 1 << 22 };
    const bool works_aside = self->trains && node_has_matrix(node) && count <= MOST_ASIDE;
    layer->room = works_aside ? self->room_aside : self->room;
    if (node->op != OP_INPUT)
        layer->y.gradient = works_aside ? device_plan(self->device, count, sizeof(float))
                                        : plan_gradient(self, node->index, count);
    /* With no backward pass, the data live no longer than a gradient would. */
    layer->y.data = self->trains || node->op == OP_INPUT
                        ? device_plan(self->device, count, sizeof(float))
                        : layer->y.gradient;
    if (node->op == OP_INPUT)
        return true;
    layer->x = self->layers[node->sources[0]->index].y;
    if (node->source_count > 1)
        layer->side = self->layers[node->sources[1]->index].y;
    for (enum slot slot = 0; slot < SLOTS; slot++) {
        const struct parameter *parameter = self->weights->of_node[node->index][slot];
        layer->tensors[slot] =
            parameter ? &self->parameters.places[parameter - self->weights->parameters] : NULL;
    }
    layer->saved = device_plan(self->device, 0, 1);
    layer->links = weights_allocate(self->weights, node->source_count, sizeof *layer->links, err);
    return layer->links && (!type_of(layer)->plan || type_of(layer)->plan(layer, err));
}

bool gpu_network_plan(struct gpu_network *self, struct error *err)
{
    struct device *device = self->device;
    const struct graph *graph = self->weights->graph;
    if (!gpu_parameters_plan(&self->parameters, device, self->weights, self->trains, err) ||
        !(self->layers =
              weights_allocate(self->weights, graph->node_count, sizeof *self->layers, err)))
        return false;
    self->picks = device_plan(device, self->capacity, sizeof(struct pick));
    self->room = device_plan(device, 0, 1);
    self->room_aside = device_plan(device, 0, 1);
    for (size_t i = 0; i < graph->node_count; i++)
        if (!plan_layer(self, graph->nodes[i], err))
            return false;
    self->output = self->layers[graph->node_count - 1].y;
    return true;
}

void gpu_network_forward(struct gpu_network *self, size_t batch, bool is_training)
{
    self->batch = batch;
    self->is_training = is_training;
    gpu_parameters_borrow(&self->parameters);
    for (size_t i = 1; i < self->weights->graph->node_count; i++)
        type_of(&self->layers[i])->forward(&self->layers[i]);
}

/* Its forward pass may have been a recording, which sets nothing here. */
void gpu_network_backward(struct gpu_network *self, size_t batch)
{
    self->batch = batch;
    self->is_training = true;
    for (size_t i = self->weights->graph->node_count; i-- > 1;) {
        struct gpu_layer *layer = &self->layers[i];
        if (!layer->node->wants_gradient)
            continue;
        if (type_of(layer)->weight_gradients) {
            device_change_lane(self->device, layer->room == self->room ? LANE_MAIN : LANE_ASIDE);
            type_of(layer)->weight_gradients(layer);
            device_change_lane(self->device, LANE_MAIN);
        }
        type_of(layer)->backward(layer);
    }
    device_change_lane(self->device, LANES_JOINED);
    gpu_parameters_return(&self->parameters);
}

void gpu_network_count_batch(const struct gpu_network *self, size_t batch)
{
    for (size_t i = 0; i < self->weights->graph->node_count; i++)
        if (self->weights->of_node[i][AT_COUNT] &&
            batch_norm_measures(self->layers[i].node, batch, true))
            self->weights->of_node[i][AT_COUNT]->counter++;
}
