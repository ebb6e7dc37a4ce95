#include "nn/layers/activation.h"

struct channel_map activation_map(const struct layer *layer, size_t block)
{
    const size_t at = block * layer->output->plane;
    const struct curve curve = layer->node->curve;
    struct channel_map map = {.x = layer->input->data + at,
                              .residual = layer->side ? layer->side->data + at : NULL,
                              .beta = (float)curve.beta,
                              .activation = curve.function};
    if (layer->pass->is_mixed && (curve.function == SILU || curve.function == GELU))
        map.activation = curve.function == SILU ? ROUGH_SILU : ROUGH_GELU;
    for (size_t lane = 0; lane < BLOCK; lane++)
        map.alpha[lane] = curve.function == PRELU
                              ? layer->tensors[AT_WEIGHT]->values[block * BLOCK + lane]
                              : (float)curve.alpha;
    return map;
}

struct channel_sums activation_differentiate_image(const struct layer *layer,
                                                   const struct channel_map *of_block, size_t block,
                                                   size_t image)
{
    struct channel_sums sums = {0};
    struct channel_map map = *of_block;
    map.x += image * BLOCK;
    map.residual = map.residual ? map.residual + image * BLOCK : NULL;
    layer->pass->kernels->channel->differentiate(
        &sums, layer->output->gradient + value_index(layer->output, image, block * BLOCK, 0), &map,
        (struct plane){value_positions(layer->output), 1, layer->output->slab});
    return sums;
}

void activation_pass_gradient(const struct layer *layer, size_t block, const struct value *to,
                              bool add)
{
    if (!to || !to->wants_gradient || to->gradient == layer->output->gradient)
        return;
    for (size_t position = 0; position < value_positions(to); position++) {
        size_t at = value_offset(to, block, position);
        layer->pass->kernels->window->scale(to->gradient + at, layer->output->gradient + at, 1, add,
                                            layer->pass->batch * BLOCK);
    }
}

/* The padding must stay finite, so it is taken for ones where zeros would not. */
static struct channel_map unscaled_map(const struct layer *layer, size_t block)
{
    struct channel_map map = activation_map(layer, block);
    for (size_t lane = 0; lane < BLOCK; lane++)
        (lane < lanes_in(layer, block) || map.activation < LOGARITHM ? map.scale
                                                                     : map.shift)[lane] = 1;
    return map;
}

static void forward_task(void *context, size_t block, size_t thread)
{
    (void)thread;
    const struct layer *layer = context;
    struct channel_map map = unscaled_map(context, block);
    layer->pass->kernels->channel->apply(layer->output->data + block * layer->output->plane, &map,
                                         layer_plane(layer));
}

static void backward_task(void *context, size_t block, size_t thread)
{
    (void)thread;
    const struct layer *layer = context;
    struct channel_map map = unscaled_map(context, block);
    struct channel_sums sums = {0};
    const bool by_image = layer->pass->by_example && map.activation == PRELU;
    for (size_t image = 0; by_image && image < layer->pass->batch; image++) {
        sums = activation_differentiate_image(layer, &map, block, image);
        for (size_t lane = 0; lane < BLOCK; lane++)
            layer_set_example(layer, AT_WEIGHT, image, block * BLOCK + lane, sums.weighted[lane]);
    }
    if (!by_image && map.activation != IDENTITY)
        layer->pass->kernels->channel->differentiate(
            &sums, layer->output->gradient + block * layer->output->plane, &map,
            layer_plane(layer));
    for (size_t lane = 0; lane < BLOCK; lane++)
        layer_set_slope(layer, AT_WEIGHT, block * BLOCK + lane, sums.weighted[lane]);
    activation_pass_gradient(layer, block, layer->side, layer->add_to_side);
    activation_pass_gradient(layer, block, layer->input, layer->add_to_input);
}

bool make_activation(struct network *network, const struct node *node, struct error *err)
{
    static const struct layer_type curved = {.forward_block = forward_task,
                                             .backward_block = backward_task,
                                             .works_in_place = true},
                                   straight = {.forward_block = forward_task,
                                               .backward_block = backward_task,
                                               .forgets_inputs = true,
                                               .works_in_place = true};
    return layer_create(network, node, node->curve.function == IDENTITY ? &straight : &curved,
                        sizeof(struct layer), err);
}
