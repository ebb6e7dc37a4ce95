/* Batch norm, with the residual sum and the activation that follow it. A task takes one block of
 * channels through all its passes, so the block is read from memory once. An affine map is a
 * batch norm without statistics. */
#include <math.h>

#include "nn/layers/activation.h"

struct batch_norm {
    struct layer layer;
    bool measures; /* In the latest pass. */
    double momentum;
};

/* What the forward pass normalised one block with; layer.saved holds one for each. */
struct statistics {
    float mean[BLOCK], inverse_deviation[BLOCK];
};

static double values_per_channel(const struct layer *layer)
{
    return (double)(value_positions(layer->output) * layer->pass->batch);
}

/* Under clipping the batch's statistics would mix its examples. */
static void begin(struct layer *layer)
{
    struct batch_norm *self = (struct batch_norm *)layer;
    struct parameter *batches = layer->tensors[AT_COUNT];
    self->measures = batch_norm_measures(layer->node, layer->pass->batch,
                                         layer->pass->random && !layer->pass->clips);
    if (batches)
        batches->counter += self->measures;
    self->momentum = batch_norm_momentum(layer->node, batches);
}

static void measure_batch(const struct batch_norm *self, size_t block, struct statistics *used)
{
    const struct layer *layer = &self->layer;
    const float *x = layer->input->data + block * layer->input->plane;
    /* Measuring from one of the values keeps a large mean from drowning the variance. */
    const float *pivot = x + value_positions(layer->input) / 2 * layer->input->slab;
    const double count = values_per_channel(layer);
    struct channel_sums sums = {0};
    layer->pass->kernels->channel->moments(&sums, x, pivot, layer_plane(layer));

    for (size_t lane = 0; lane < BLOCK; lane++) {
        double offset = sums.plain[lane] / count, mean = pivot[lane] + offset;
        double spread = sums.weighted[lane] / count - offset * offset;
        double variance = spread < 0 ? 0 : spread;
        used->mean[lane] = (float)mean;
        used->inverse_deviation[lane] = (float)(1 / sqrt(variance + layer->node->epsilon));
        if (layer->tensors[AT_MEAN])
            move_running(layer, block * BLOCK + lane, self->momentum, mean,
                         variance * count / (count - 1));
    }
}

static void recall_running(const struct layer *layer, size_t block, struct statistics *used)
{
    for (size_t lane = 0, channel = block * BLOCK; lane < BLOCK; lane++, channel++) {
        used->mean[lane] = parameter_at(layer->tensors[AT_MEAN], channel, 0);
        used->inverse_deviation[lane] = layer->node->op == OP_AFFINE
                                            ? (float)layer->node->scale
                                            : running_inverse_deviation(layer, channel);
    }
}

static struct channel_map normalizing_map(const struct layer *layer, size_t block,
                                          const struct statistics *used)
{
    struct channel_map map = activation_map(layer, block);
    for (size_t lane = 0, channel = block * BLOCK; lane < lanes_in(layer, block);
         lane++, channel++) {
        map.mean[lane] = used->mean[lane];
        map.scale[lane] =
            parameter_at(layer->tensors[AT_WEIGHT], channel, 1) * used->inverse_deviation[lane];
        map.shift[lane] =
            parameter_at(layer->tensors[AT_BIAS], channel, 0) + (float)layer->node->shift;
    }
    return map;
}

static void forward_task(void *context, size_t block, size_t thread)
{
    (void)thread;
    const struct layer *layer = context;
    struct statistics *used = (struct statistics *)layer->saved + block;
    if (((const struct batch_norm *)layer)->measures)
        measure_batch(context, block, used);
    else
        recall_running(context, block, used);
    struct channel_map map = normalizing_map(context, block, used);
    layer->pass->kernels->channel->apply(layer->output->data + block * layer->output->plane, &map,
                                         layer_plane(layer));
}

/* As the kernel does for a whole batch, but it keeps each image's sums apart. */
static void differentiate_examples(const struct layer *layer, size_t block,
                                   const struct statistics *used)
{
    const struct channel_map map = normalizing_map(layer, block, used);
    for (size_t image = 0; image < layer->pass->batch; image++) {
        const struct channel_sums sums = activation_differentiate_image(layer, &map, block, image);
        for (size_t lane = 0, channel = block * BLOCK; lane < BLOCK; lane++, channel++) {
            layer_set_example(layer, AT_WEIGHT, image, channel,
                              sums.weighted[lane] * used->inverse_deviation[lane]);
            layer_set_example(layer, AT_BIAS, image, channel, sums.plain[lane]);
        }
    }
}

static void backward_task(void *context, size_t block, size_t thread)
{
    (void)thread;
    const struct batch_norm *self = context;
    const struct layer *layer = &self->layer;
    const struct channel_kernels *kernels = layer->pass->kernels->channel;
    const struct statistics *used = (struct statistics *)layer->saved + block;
    const size_t at = block * layer->output->plane;
    float *dy = layer->output->gradient + at;

    struct channel_map map = normalizing_map(layer, block, used), correction = map;
    struct channel_sums sums = {0};
    if (layer->pass->by_example)
        differentiate_examples(layer, block, used);
    else
        kernels->differentiate(&sums, dy, &map, layer_plane(layer));

    /* Each value also moved the batch's mean and variance; the correction accounts for that. */
    double share = self->measures ? -1 / values_per_channel(layer) : 0;
    for (size_t lane = 0, channel = block * BLOCK; lane < BLOCK; lane++, channel++) {
        double inverse = used->inverse_deviation[lane], slope = sums.weighted[lane] * inverse;
        layer_set_slope(layer, AT_WEIGHT, channel, slope);
        layer_set_slope(layer, AT_BIAS, channel, sums.plain[lane]);
        correction.alpha[lane] = map.scale[lane];
        correction.scale[lane] = (float)(share * map.scale[lane] * slope * inverse);
        correction.shift[lane] = (float)(share * map.scale[lane] * sums.plain[lane]);
    }
    activation_pass_gradient(layer, block, layer->side, layer->add_to_side);
    if (layer->input->wants_gradient)
        kernels->batch_norm_backward(layer->input->gradient + at, dy, &correction,
                                     layer->add_to_input, layer_plane(layer));
}

bool make_batch_norm(struct network *network, const struct node *node, struct error *err)
{
    static const struct layer_type type = {.forward_block = forward_task,
                                           .backward_block = backward_task,
                                           .begin = begin,
                                           .works_in_place = true};
    if (network->cpu.clips && batch_norm_measures(node, network->capacity, false))
        return fail_usage(err,
                          "privacy: example needs each example on its own, but %s is a batch norm "
                          "without running "
                          "statistics; use GroupNorm",
                          node->name.text);
    struct layer *layer = layer_create(network, node, &type, sizeof(struct batch_norm), err);
    if (layer)
        layer->needs.saved =
            value_blocks(layer->output) * sizeof(struct statistics) / sizeof(float);
    return layer;
}
