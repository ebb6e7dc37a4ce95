/* Turns a graph into layers. */
#include <stdlib.h>

#include "graph/passes.h"
#include "nn/layers/convolution.h"
#include "nn/network.h"

static layer_maker *const makers[OPS] = {
    [OP_CONVOLUTION] = make_convolution, [OP_LINEAR] = make_convolution,
    [OP_MAX_POOL] = make_pool,           [OP_AVERAGE_POOL] = make_pool,
    [OP_UPSAMPLE] = make_pool,           [OP_PAD] = make_pool,
    [OP_BATCH_NORM] = make_batch_norm,   [OP_GROUP_NORM] = make_group_norm,
    [OP_AFFINE] = make_batch_norm,       [OP_ACTIVATION] = make_activation,
    [OP_ADD] = make_activation,          [OP_MULTIPLY] = make_multiply,
    [OP_GATHER] = make_gather,           [OP_RESHAPE] = make_reshape,
    [OP_DROPOUT] = make_dropout,
};

static struct value value_for(const struct node *node, size_t capacity)
{
    const struct shape shape = node->shape;
    struct value value = {shape.channels, shape.height, shape.width,
                          .is_input = node->op == OP_INPUT};
    value.slab = value.is_input ? 0 : slab_stride(capacity);
    value.plane =
        slab_stride(value.is_input ? shape_elements(shape) + 2
                                   : size_product(shape_positions(shape), value.slab / BLOCK));
    return value;
}

static bool build(struct network *network, struct error *err)
{
    const struct model_weights *weights = network->weights;
    const struct cpu cpu = network->cpu;
    const size_t count = network->node_count = weights->graph->node_count;
    if (!(network->pass = weights_allocate(weights, 1, sizeof *network->pass, err)) ||
        !(network->values = weights_allocate(weights, count, sizeof *network->values, err)) ||
        !(network->layers = weights_allocate(weights, count, sizeof(struct layer *), err)))
        return false;
    *network->pass =
        (struct pass){cpu.kernels, cpu.pool, network->capacity,
                      .is_mixed = cpu.precision == PRECISION_MIXED, .clips = cpu.clips};
    network->input = &network->values[0];
    network->output = &network->values[count - 1];
    for (size_t i = 0; i < count; i++) {
        const struct node *node = weights->graph->nodes[i];
        network->values[i] = value_for(node, network->capacity);
        if (node->op != OP_INPUT && !makers[node->op](network, node, err))
            return false;
    }
    FOR_EACH_BORROWED (borrowed, weights)
        if (!weights_list_loans(weights, borrowed, parameter_index, &borrowed->loans, err))
            return false;
    if (!network_reserve(network, err))
        return false;
    network_freeze(network, 0);
    return true;
}

struct network *network_create(struct graph *graph, struct cpu cpu, size_t capacity,
                               struct error *err)
{
    const struct abilities abilities = {convolution_takes_pooling, &cpu, .input_is_special = true};
    struct network *network =
        graph && graph_lower(graph, abilities, err) ? allocate(1, sizeof *network, err) : NULL;
    if (!network) {
        graph_destroy(graph);
        return NULL;
    }
    *network = (struct network){cpu, capacity, weights_create(graph, err)};
    if (network->weights && build(network, err))
        return network;
    network_destroy(network);
    return NULL;
}

void network_destroy(struct network *network)
{
    if (!network)
        return;
    pages_release(&network->memory);
    weights_destroy(network->weights);
    free(network);
}
