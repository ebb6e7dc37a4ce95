/* Layers that treat each value on its own: activations, sums, products and dropout. */
#include "engine/gpu/layer.h"
#include "engine/gpu/sums.h"

bool plan_sums(struct gpu_layer *layer, struct error *err)
{
    (void)err;
    const struct gpu_network *network = layer->network;
    const struct shape y = layer->node->shape;
    device_grow(network->device, layer->room,
                chunks_room(y.channels, network->capacity * shape_positions(y)), sizeof(float));
    return true;
}

void sum_gradient(const struct gpu_layer *layer, enum slot slot)
{
    const struct gpu_network *network = layer->network;
    const struct shape y = layer->node->shape;
    if (layer->tensors[slot])
        sum_columns(network->device,
                    (struct column_arguments){(uint32_t)(network->batch * shape_positions(y)),
                                              (uint32_t)y.channels, .to = offset_of(layer, slot)},
                    layer->y.gradient, layer->room, network->parameters.gradients);
}

static struct map_arguments map_of(const struct gpu_layer *layer)
{
    const struct shape y = layer->node->shape;
    /* Gates as large as the values count as that many channels. */
    const bool is_flat =
        layer->node->op == OP_MULTIPLY && shape_positions(layer->side.node->shape) > 1;
    return (struct map_arguments){(uint32_t)(is_flat ? 1 : shape_positions(y)),
                                  (uint32_t)(is_flat ? shape_elements(y) : y.channels),
                                  curve_of(layer),
                                  offset_of(layer, AT_WEIGHT),
                                  adds_to(layer, 0),
                                  adds_to(layer, 1)};
}

static void activation_forward(struct gpu_layer *layer)
{
    LAUNCH(layer->network->device, activate, count_of(layer, layer->y), map_of(layer),
           layer->network->parameters.values, layer->x.data, layer->side.data, layer->y.data);
}

static void activation_backward(struct gpu_layer *layer)
{
    LAUNCH(layer->network->device, activate_backward, count_of(layer, layer->y), map_of(layer),
           layer->network->parameters.values, layer->x.data, layer->side.data, layer->y.gradient,
           wanted_gradient(layer->x), wanted_gradient(layer->side));
    sum_gradient(layer, AT_WEIGHT);
}

const struct gpu_layer_type gpu_activation = {plan_sums, activation_forward, activation_backward};

static void multiply_forward(struct gpu_layer *layer)
{
    LAUNCH(layer->network->device, gate, count_of(layer, layer->y), map_of(layer), layer->x.data,
           layer->side.data, layer->y.data);
}

static void multiply_backward(struct gpu_layer *layer)
{
    const size_t gates = count_of(layer, layer->side);
    const struct map_arguments a = map_of(layer);
    LAUNCH_TEAMS(layer->network->device, gate_backward, gates, members_for(gates, a.positions), a,
                 layer->x.data, layer->side.data, layer->y.gradient, wanted_gradient(layer->x),
                 wanted_gradient(layer->side));
}

const struct gpu_layer_type gpu_multiply = {NULL, multiply_forward, multiply_backward};

static bool dropout_plan(struct gpu_layer *layer, struct error *err)
{
    (void)err;
    const struct node *node = layer->node;
    layer->first_draw = layer->network->draws;
    layer->network->draws += node->per == PER_EXAMPLE
                                 ? 1
                                 : round_up(node->shape.channels, BLOCK) *
                                       (node->per == PER_VALUE ? shape_positions(node->shape) : 1);
    return true;
}

/* Scoring drops nothing. */
static struct dropout_arguments dropout_of(const struct gpu_layer *layer, bool add)
{
    const struct node *node = layer->node;
    const double probability = layer->network->is_training ? node->probability : 0;
    return (struct dropout_arguments){layer->first_draw * layer->network->batch,
                                      (uint32_t)layer->network->batch,
                                      (uint32_t)shape_positions(node->shape),
                                      (uint32_t)node->shape.channels,
                                      BLOCK,
                                      (uint32_t)(probability * 0x1p32),
                                      (float)(1 / (1 - probability)),
                                      node->per == PER_VALUE,
                                      node->per != PER_EXAMPLE,
                                      add};
}

static void dropout_forward(struct gpu_layer *layer)
{
    LAUNCH(layer->network->device, dropout, count_of(layer, layer->y), dropout_of(layer, false),
           layer->network->picks, layer->x.data, layer->y.data);
}

static void dropout_backward(struct gpu_layer *layer)
{
    LAUNCH(layer->network->device, dropout, count_of(layer, layer->y),
           dropout_of(layer, adds_to(layer, 0)), layer->network->picks, layer->y.gradient,
           layer->x.gradient);
}

const struct gpu_layer_type gpu_dropout = {dropout_plan, dropout_forward, dropout_backward};
