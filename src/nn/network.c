#include "nn/network.h"

#include <string.h>

#include "nn/layer.h"

void network_freeze(struct network *network, size_t blocks)
{
    weights_freeze(network->weights, blocks);
    for (size_t i = 1; i < network->node_count; i++) {
        const struct layer *layer = network->layers[i];
        const struct node *node = layer->node;
        layer->output->wants_gradient = node->wants_gradient;
        layer->output->is_kept =
            node->wants_gradient && (layer->output->host || layer->output == network->output);
        for (size_t source = 0; source < node->source_count; source++)
            network->values[node->sources[source]->index].is_kept |=
                node->wants_gradient && !layer->type->forgets_inputs;
    }
}

static void borrow_values(const struct model_weights *weights)
{
    FOR_EACH_BORROWED (borrowed, weights)
        FOR_EACH_LINK (loan, borrowed->loans)
            borrowed->values[loan->output] = borrowed->lender->values[loan->input];
}

/* One image's, or with NULL the batch's. */
static float *gradient_of(const struct parameter *parameter, const size_t *image)
{
    return image ? parameter_example(parameter, *image) : parameter->gradient;
}

static void return_gradients(const struct model_weights *weights, const size_t *image)
{
    FOR_EACH_PARAMETER (lender, weights)
        if (lender->trains && !lender->node)
            memset(gradient_of(lender, image), 0, parameter_size(lender) * sizeof(float));
    FOR_EACH_BORROWED (borrowed, weights) {
        if (!borrowed->trains)
            continue;
        float *to = gradient_of(borrowed->lender, image);
        const float *from = gradient_of(borrowed, image);
        FOR_EACH_LINK (loan, borrowed->loans)
            to[loan->input] += from[loan->output];
    }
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
    borrow_values(network->weights);
    for (size_t i = 1; i < network->node_count; i++) {
        struct layer *layer = layers[i];
        struct value *output = layer->output;
        /* Data that die young go through the gradients' shared memory, which stays in cache. */
        output->data = random && output->is_kept ? output->kept : output->gradient;
        if (layer->type->begin)
            layer->type->begin(layer);
        if (layer->type->forward)
            layer->type->forward(layer);
        else if (i + 1 == network->node_count || layers[i + 1]->chain != layer->chain)
            pool_run(network->pass->pool, value_blocks(output), forward_block,
                     &(struct chain){layers + layer->chain, layers + i + 1});
    }
}

void network_backward(struct network *network, const struct fused_step *fused_step)
{
    struct layer **const layers = network->layers;
    network->pass->fused_step = fused_step;
    FOR_EACH_PARAMETER (parameter, network->weights)
        parameter->has_moved = false;
    for (size_t end = network->node_count; end > 1; end = layers[end - 1]->chain) {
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
    if (!network->pass->by_example)
        return_gradients(network->weights, NULL);
    for (size_t image = 0; network->pass->by_example && image < network->pass->batch; image++)
        return_gradients(network->weights, &image);
}

double network_operations(const struct network *network)
{
    return 2 * (double)network->pass->multiply_adds;
}
