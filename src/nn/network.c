#include "nn/network.h"

#include <stdlib.h>

#include "nn/layer.h"

struct allocation {
    struct allocation *next;
    max_align_t data[];
};

void *network_allocate(struct network *network, size_t count, size_t size, struct error *err)
{
    struct allocation *made = allocate(1, size_sum(sizeof *made, size_product(count, size)), err);
    if (!made)
        return NULL;
    made->next = network->allocations;
    network->allocations = made;
    return made->data;
}

void network_destroy(struct network *network)
{
    if (!network)
        return;
    for (struct allocation *each; (each = network->allocations); free(each))
        network->allocations = each->next;
    pages_release(&network->memory);
    free(network->layers);
    free(network->parameters);
    free(network);
}

void network_initialize(struct network *network, uint64_t seed)
{
    for (size_t i = 0; i < network->parameter_count; i++) {
        struct random random = random_stream(seed, 0, i, PURPOSE_WEIGHTS);
        parameter_initialize(network->parameters[i], &random);
    }
}

void network_freeze(struct network *network, size_t blocks)
{
    network->frozen_blocks = blocks;
    for (size_t i = 0; i < network->layer_count; i++) {
        const struct layer *layer = network->layers[i];
        layer->output->wants_gradient = (layer->has_weights && layer->block >= blocks) ||
                                        layer->input->wants_gradient ||
                                        (layer->side && layer->side->wants_gradient);
    }
}

static bool backward_pass_reads(const struct network *network, const struct value *value)
{
    return value->wants_gradient || (value->last_use < network->layer_count &&
                                     network->layers[value->last_use]->output->wants_gradient);
}

struct chain {
    struct layer **first, **end;
};

static void forward_block(void *context, size_t block, size_t thread)
{
    const struct chain *chain = context;
    for (struct layer **layer = chain->first; layer < chain->end; layer++)
        (*layer)->type->forward_block(*layer, block, thread);
}

static void backward_block(void *context, size_t block, size_t thread)
{
    const struct chain *chain = context;
    for (struct layer **layer = chain->end; layer-- > chain->first;)
        if ((*layer)->output->wants_gradient)
            (*layer)->type->backward_block(*layer, block, thread);
}

void network_forward(struct network *network, size_t batch, struct random *random)
{
    struct layer **const layers = network->layers;
    network->pass->batch = batch;
    network->pass->random = random;
    for (size_t i = 0; i < network->layer_count; i++) {
        struct layer *layer = layers[i];
        struct value *output = layer->output;
        /* Data that die young go through the gradients' shared memory, which stays in cache. */
        output->data =
            random && backward_pass_reads(network, output) ? output->kept : output->gradient;
        if (layer->type->forward)
            layer->type->forward(layer);
        else if (i + 1 == network->layer_count || layers[i + 1]->chain != layer->chain)
            pool_run(network->pass->pool, value_blocks(output), forward_block,
                     &(struct chain){layers + layer->chain, layers + i + 1});
    }
}

void network_backward(struct network *network, const struct fused_step *fused_step)
{
    struct layer **const layers = network->layers;
    network->pass->fused_step = fused_step;
    for (size_t i = 0; i < network->parameter_count; i++)
        network->parameters[i]->has_moved = false;
    for (size_t end = network->layer_count; end > 0; end = layers[end - 1]->chain) {
        struct layer *layer = layers[end - 1];
        if (layer->type->backward_block)
            pool_run(network->pass->pool, value_blocks(layer->output), backward_block,
                     &(struct chain){layers + layer->chain, layers + end});
        else if (layer->output->wants_gradient)
            layer->type->backward(layer);
        for (size_t i = layer->chain; network->pass->by_example && i < end; i++)
            if (layers[i]->take_examples && layers[i]->output->wants_gradient)
                layers[i]->take_examples(layers[i]);
    }
}

double network_operations(const struct network *network)
{
    return 2 * (double)network->pass->multiply_adds;
}
