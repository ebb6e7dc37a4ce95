/* Dropout of single values, or of whole images. layer.saved holds the mask; for whole images, one
 * slab of it serves every position and block. The GPU engine makes the same draws. */
#include <string.h>

#include "nn/build.h"
#include "nn/layer.h"

static void draw_rows(const struct layer *layer, float *mask)
{
    struct random *random = layer->pass->random;
    const uint32_t threshold = (uint32_t)(layer->operation.probability * 0x1p32);
    const float kept = (float)(1 / (1 - layer->operation.probability));
    const size_t rows = layer->pass->batch;
    const bool whole_images = layer->operation.whole_images;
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
            pass->kernels->window->multiply(to + at, from + at,
                                            layer->saved + (layer->operation.whole_images ? 0 : at),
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
    size_t positions = value_positions(y);
    size_t slabs = layer->operation.whole_images ? 1 : value_blocks(y) * positions;
    for (size_t slab = 0; layer->pass->random && slab < slabs; slab++)
        draw_rows(layer, layer->saved + value_offset(y, slab / positions, slab % positions));
    layer_run(layer, value_blocks(y), forward_task);
}

static void backward_task(void *context, size_t block, size_t thread)
{
    (void)thread;
    const struct layer *layer = context;
    apply_mask(context, block, layer->input->gradient, layer->output->gradient,
               layer->add_to_input);
}

static const struct layer_type dropout_type = {forward, .backward_block = backward_task,
                                               .can_add_to_input = true};

struct value *add_dropout(struct network *network, struct value *x, double probability,
                          bool whole_images)
{
    if (!x || probability == 0)
        return x;
    if (!(probability > 0 && probability < 1))
        return build_fail(network, "a dropout probability must be at least 0 and below 1");
    struct layer *layer =
        layer_append(network, &dropout_type, sizeof *layer, in_blocks(network, x), *x);
    if (!layer)
        return NULL;
    struct value *y = layer->output;
    layer->operation = (struct operation){OPERATION_DROPOUT, .probability = probability,
                                          .whole_images = whole_images};
    layer->needs.saved = whole_images ? y->slab : value_size(y);
    return y;
}
