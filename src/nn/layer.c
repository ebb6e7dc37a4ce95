#include "nn/layer.h"

void *layer_create(struct network *network, const struct node *node, const struct layer_type *type,
                   size_t size, struct error *err)
{
    struct layer *layer = weights_allocate(network->weights, 1, size, err);
    if (!layer)
        return NULL;
    const struct layer *previous = network->layers[node->index - 1];
    const bool has_side = node->source_count == 2,
               is_chained = previous && previous->type->forward_block && type->forward_block &&
                            previous->output->channels == node->shape.channels;
    *layer = (struct layer){type,
                            node,
                            network->weights->of_node[node->index],
                            network->pass,
                            .input = &network->values[node->sources[0]->index],
                            .side = has_side ? &network->values[node->sources[1]->index] : NULL,
                            .output = &network->values[node->index],
                            .chain = is_chained ? previous->chain : node->index,
                            .add_to_input = node_adds_to(node, 0),
                            .add_to_side = has_side && node_adds_to(node, 1)};
    return network->layers[node->index] = layer;
}
