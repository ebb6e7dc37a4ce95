/* Group norm (Wu and He, 2018), with the residual sum and the activation that follow it. No image
 * affects another, so a task takes one image through batch norm's kernels. */
#include <math.h>

#include "nn/layers/activation.h"

struct group_norm {
    struct layer layer;
    size_t width;  /* Of a group, in channels. */
    bool measures; /* Else it goes by running statistics, as an instance norm may. */
};

/* Of one image's group; layer.saved holds them all. */
struct statistics {
    float mean, variance, inverse_deviation;
    /* Going backward: the channel_sums of its channels, times their weights. */
    float plain, weighted;
};

/* One image's part in a channel's gradients; the workspace holds them all. */
struct slopes {
    float weight, bias;
};

static struct statistics *statistics_of(const struct group_norm *self, size_t image, size_t channel)
{
    return (struct statistics *)self->layer.saved + image * self->layer.node->groups +
           channel / self->width;
}

static struct slopes *slopes_of(const struct layer *layer, size_t image, size_t channel)
{
    return (struct slopes *)layer->pass->workspace + image * layer->output->channels + channel;
}

static size_t start_of(const struct layer *layer, size_t image, size_t block)
{
    return value_index(layer->output, image, block * BLOCK, 0);
}

/* A group's variance is the mean of its channels' own, plus the variance of their means. */
static void measure(const struct group_norm *self, size_t image)
{
    const struct layer *layer = &self->layer;
    const double positions = (double)value_positions(layer->input);
    double mean = 0, squares = 0, count = 0;
    for (size_t block = 0, channel = 0; block < value_blocks(layer->input); block++) {
        const float *x = layer->input->data + start_of(layer, image, block);
        const float *pivot = x + value_positions(layer->input) / 2 * layer->input->slab;
        struct channel_sums sums;
        layer->pass->kernels->channel->moments(&sums, x, pivot, one_image(layer));
        for (size_t lane = 0; lane < lanes_in(layer, block); lane++, channel++) {
            const double offset = sums.plain[lane] / positions, own = pivot[lane] + offset,
                         away = own - mean;
            mean += away / ++count;
            squares += away * (own - mean) + sums.weighted[lane] / positions - offset * offset;
            if (count < (double)self->width)
                continue;
            const double variance = (squares < 0 ? 0 : squares) / count;
            *statistics_of(self, image, channel) = (struct statistics){
                (float)mean, (float)variance, (float)(1 / sqrt(variance + layer->node->epsilon))};
            mean = squares = count = 0;
        }
    }
}

static struct channel_map normalizing_map(const struct group_norm *self, size_t image, size_t block)
{
    struct channel_map map = activation_map(&self->layer, block);
    for (size_t lane = 0, channel = block * BLOCK; lane < lanes_in(&self->layer, block);
         lane++, channel++) {
        const struct statistics *group = statistics_of(self, image, channel);
        map.mean[lane] = group->mean;
        map.scale[lane] =
            parameter_at(self->layer.tensors[AT_WEIGHT], channel, 1) * group->inverse_deviation;
        map.shift[lane] = parameter_at(self->layer.tensors[AT_BIAS], channel, 0);
    }
    return map;
}

static void forward_task(void *context, size_t image, size_t thread)
{
    (void)thread;
    const struct group_norm *self = context;
    const struct layer *layer = context;
    if (self->measures)
        measure(self, image);
    for (size_t channel = 0; !self->measures && channel < layer->output->channels; channel++)
        *statistics_of(self, image, channel) =
            (struct statistics){layer->tensors[AT_MEAN]->values[channel],
                                .inverse_deviation = running_inverse_deviation(layer, channel)};
    for (size_t block = 0; block < value_blocks(layer->output); block++) {
        struct channel_map map = normalizing_map(self, image, block);
        map.x += image * BLOCK;
        map.residual = map.residual ? map.residual + image * BLOCK : NULL;
        layer->pass->kernels->channel->apply(layer->output->data + start_of(layer, image, block),
                                             &map, one_image(layer));
    }
}

static void follow_batch(const struct group_norm *self)
{
    const struct layer *layer = &self->layer;
    const double batch = (double)layer->pass->batch,
                 positions = (double)value_positions(layer->output);
    for (size_t channel = 0; positions > 1 && channel < layer->output->channels; channel++) {
        double mean = 0, variance = 0;
        for (size_t image = 0; image < layer->pass->batch; image++) {
            mean += statistics_of(self, image, channel)->mean / batch;
            variance += statistics_of(self, image, channel)->variance / batch;
        }
        move_running(layer, channel, layer->node->momentum, mean,
                     variance * positions / (positions - 1));
    }
}

/* Under clipping, running statistics would give the examples away. */
static void forward(struct layer *layer)
{
    struct group_norm *self = (struct group_norm *)layer;
    self->measures = group_norm_measures(layer->node, layer->pass->random && !layer->pass->clips);
    layer_run(layer, layer->pass->batch, forward_task);
    if (self->measures && layer->tensors[AT_MEAN])
        follow_batch(self);
}

static void differentiate_task(void *context, size_t image, size_t thread)
{
    (void)thread;
    const struct group_norm *self = context;
    const struct layer *layer = context;
    for (size_t block = 0, channel = 0; block < value_blocks(layer->output); block++) {
        const struct channel_sums sums = activation_differentiate_image(
            layer, normalizing_map(self, image, block), block, image);
        for (size_t lane = 0; lane < lanes_in(layer, block); lane++, channel++) {
            struct statistics *group = statistics_of(self, image, channel);
            const double weight = parameter_at(layer->tensors[AT_WEIGHT], channel, 1);
            if (channel % self->width == 0)
                group->plain = group->weighted = 0;
            group->plain += (float)(weight * sums.plain[lane]);
            group->weighted += (float)(weight * sums.weighted[lane]);
            *slopes_of(layer, image, channel) = (struct slopes){
                (float)(sums.weighted[lane] * group->inverse_deviation), (float)sums.plain[lane]};
        }
    }
}

static void gather_task(void *context, size_t block, size_t thread)
{
    (void)thread;
    const struct layer *layer = context;
    for (size_t channel = block * BLOCK; channel < block * BLOCK + lanes_in(layer, block);
         channel++) {
        double weight = 0, bias = 0;
        for (size_t image = 0; image < layer->pass->batch; image++) {
            const struct slopes slopes = *slopes_of(layer, image, channel);
            weight += slopes.weight;
            bias += slopes.bias;
            if (layer->pass->by_example) {
                layer_set_example(layer, AT_WEIGHT, image, channel, slopes.weight);
                layer_set_example(layer, AT_BIAS, image, channel, slopes.bias);
            }
        }
        layer_set_slope(layer, AT_WEIGHT, channel, weight);
        layer_set_slope(layer, AT_BIAS, channel, bias);
    }
    activation_pass_gradient(layer, block, layer->side, layer->add_to_side);
}

/* Each value also moved its group's mean and variance; the correction accounts for that. */
static void input_task(void *context, size_t image, size_t thread)
{
    (void)thread;
    const struct group_norm *self = context;
    const struct layer *layer = context;
    const double share =
        self->measures ? -1 / (double)(self->width * value_positions(layer->output)) : 0;
    for (size_t block = 0, channel = 0; block < value_blocks(layer->output); block++) {
        const struct channel_map map = normalizing_map(self, image, block);
        struct channel_map correction = map;
        correction.x += image * BLOCK;
        for (size_t lane = 0; lane < lanes_in(layer, block); lane++, channel++) {
            const struct statistics *group = statistics_of(self, image, channel);
            const double inverse = group->inverse_deviation;
            correction.scale[lane] = (float)(share * inverse * inverse * inverse * group->weighted);
            correction.shift[lane] = (float)(share * inverse * group->plain);
        }
        const size_t at = start_of(layer, image, block);
        layer->pass->kernels->channel->batch_norm_backward(
            layer->input->gradient + at, layer->output->gradient + at, map.scale, &correction,
            layer->add_to_input, one_image(layer));
    }
}

/* The residual takes the output's gradient before the input's can overwrite it. */
static void backward(struct layer *layer)
{
    layer_run(layer, layer->pass->batch, differentiate_task);
    layer_run(layer, value_blocks(layer->output), gather_task);
    if (layer->input->wants_gradient)
        layer_run(layer, layer->pass->batch, input_task);
}

bool make_group_norm(struct network *network, const struct node *node, struct error *err)
{
    static const struct layer_type type = {forward, backward, .works_in_place = true};
    struct group_norm *self = layer_create(network, node, &type, sizeof *self, err);
    if (!self)
        return false;
    self->width = node->shape.channels / node->groups;
    self->layer.needs = (struct needs){
        size_product(network->capacity, node->groups * sizeof(struct statistics) / sizeof(float)),
        size_product(network->capacity,
                     node->shape.channels * sizeof(struct slopes) / sizeof(float))};
    return true;
}
