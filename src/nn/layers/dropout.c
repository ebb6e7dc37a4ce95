/* Dropout. layer.saved holds the mask: a slab for each position and block, for each block if whole
 * channels are dropped, or one for whole examples. The GPU engine makes the same draws. */
#include <string.h>

#include "nn/layer.h"

static float *mask_at(const struct layer *layer, size_t block, size_t position)
{
    if (layer->node->per == PER_VALUE)
        return layer->saved + value_offset(layer->output, block, position);
    return layer->saved + (layer->node->per == PER_CHANNEL ? block * layer->output->slab : 0);
}

static void draw_rows(const struct layer *layer, float *mask)
{
    struct random *random = layer->pass->random;
    const uint32_t threshold = (uint32_t)(layer->node->probability * 0x1p32);
    const float kept = (float)(1 / (1 - layer->node->probability));
    const size_t rows = layer->pass->batch;
    const bool whole_images = layer->node->per == PER_EXAMPLE;
    layer->pass->kernels->window->draw_mask(mask, random, threshold, kept,
                                            whole_images ? rows : rows * BLOCK);
    /* From the end, so that each image's draw is spread before it is overwritten. */
    for (size_t at = whole_images ? rows * BLOCK : 0; at-- > 0;)
        mask[at] = mask[at / BLOCK];
}

static void apply_mask(const struct layer *layer, size_t block, float *to, const float *from,
                       bool add)
{
    const struct pass *pass = layer->pass;
    for (size_t position = 0; position < value_positions(layer->output); position++) {
        size_t at = value_offset(layer->output, block, position), count = pass->batch * BLOCK;
        if (pass->random)
            pass->kernels->window->multiply(to + at, from + at, mask_at(layer, block, position),
                                            add, count);
        else
            memcpy(to + at, from + at, count * sizeof *to);
    }
}

static void forward_task(void *context, size_t block, size_t thread)
{
    (void)thread;
    const struct layer *layer = context;
    apply_mask(context, block, layer->output->data, layer->input->data, false);
}

static void forward(struct layer *layer)
{
    const struct value *y = layer->output;
    const size_t blocks = layer->node->per == PER_EXAMPLE ? 1 : value_blocks(y),
                 positions = layer->node->per == PER_VALUE ? value_positions(y) : 1;
    for (size_t slab = 0; layer->pass->random && slab < blocks * positions; slab++)
        draw_rows(layer, mask_at(layer, slab / positions, slab % positions));
    layer_run(layer, value_blocks(y), forward_task);
}

static void backward_task(void *context, size_t block, size_t thread)
{
    (void)thread;
    const struct layer *layer = context;
    apply_mask(context, block, layer->input->gradient, layer->output->gradient,
               layer->add_to_input);
}

bool make_dropout(struct network *network, const struct node *node, struct error *err)
{
    static const struct layer_type type = {forward, .backward_block = backward_task,
                                           .forgets_inputs = true};
    struct layer *layer = layer_create(network, node, &type, sizeof *layer, err);
    if (layer)
        layer->needs.saved = node->per == PER_VALUE
                                 ? value_size(layer->output)
                                 : value_blocks(layer->output) * layer->output->slab;
    return layer;
}
