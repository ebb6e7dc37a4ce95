/* Group norm (Wu and He, 2018), with the residual sum and the activation that follow it. No image
 * affects another, so a task takes a *bunch* of them through batch norm's kernels, as rows apart.
 */
#include <math.h>
#include <string.h>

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

static size_t bunch_count(const struct pass *pass)
{
    return min_size(pass->batch,
                    max_size(divide_up(pass->batch, MAX_ROWS_APART), pool_threads(pass->pool)));
}

static struct range bunch_at(const struct pass *pass, size_t index)
{
    return share_of(pass->batch, index, bunch_count(pass));
}

static size_t start_of(const struct layer *layer, struct range bunch, size_t block)
{
    return value_index(layer->output, bunch.first, block * BLOCK, 0);
}

static struct plane plane_of(const struct layer *layer, struct range bunch)
{
    return (struct plane){value_positions(layer->output), range_length(bunch), layer->output->slab,
                          true};
}

/* Measuring from one of the values keeps a large mean from drowning the variance. */
static const float *pivot_of(const struct value *x, size_t image, size_t block)
{
    return x->data + value_index(x, image, block * BLOCK, value_positions(x) / 2);
}

/* Of the channels so far of an image's group. */
struct tally {
    double mean, squares, count;
};

/* A group's variance is the mean of its channels' own, plus the variance of their means. */
static void tally_block(const struct group_norm *self, size_t image, size_t block,
                        const struct channel_sums *sums, struct tally *group)
{
    const struct layer *layer = &self->layer;
    const double positions = (double)value_positions(layer->input);
    const float *pivot = pivot_of(layer->input, image, block);
    for (size_t lane = 0; lane < lanes_in(layer, block); lane++) {
        const double offset = sums->plain[lane] / positions, own = pivot[lane] + offset,
                     away = own - group->mean;
        group->mean += away / ++group->count;
        group->squares +=
            away * (own - group->mean) + sums->weighted[lane] / positions - offset * offset;
        if (group->count < (double)self->width)
            continue;
        const double variance = (group->squares < 0 ? 0 : group->squares) / group->count;
        *statistics_of(self, image, block * BLOCK + lane) =
            (struct statistics){(float)group->mean, (float)variance,
                                (float)(1 / sqrt(variance + layer->node->epsilon))};
        *group = (struct tally){0};
    }
}

static void measure(const struct group_norm *self, struct range bunch)
{
    const struct layer *layer = &self->layer;
    struct tally groups[MAX_ROWS_APART] = {0};
    for (size_t block = 0; block < value_blocks(layer->input); block++) {
        struct channel_sums sums[MAX_ROWS_APART] = {0};
        layer->pass->kernels->channel->moments(
            sums, layer->input->data + start_of(layer, bunch, block),
            pivot_of(layer->input, bunch.first, block), plane_of(layer, bunch));
        for (size_t i = 0; i < range_length(bunch); i++)
            tally_block(self, bunch.first + i, block, &sums[i], &groups[i]);
    }
}

static void recall_running(const struct group_norm *self, struct range bunch)
{
    const struct layer *layer = &self->layer;
    for (size_t image = bunch.first; image < bunch.end; image++)
        for (size_t channel = 0; channel < layer->output->channels; channel++)
            *statistics_of(self, image, channel) =
                (struct statistics){layer->tensors[AT_MEAN]->values[channel],
                                    .inverse_deviation = running_inverse_deviation(layer, channel)};
}

static void find_maps(struct channel_map *maps, const struct group_norm *self, struct range bunch,
                      size_t block)
{
    for (size_t image = bunch.first; image < bunch.end; image++, maps++) {
        *maps = activation_map(&self->layer, block);
        maps->x += bunch.first * BLOCK;
        maps->residual = maps->residual ? maps->residual + bunch.first * BLOCK : NULL;
        for (size_t lane = 0, channel = block * BLOCK; lane < lanes_in(&self->layer, block);
             lane++, channel++) {
            const struct statistics *group = statistics_of(self, image, channel);
            maps->mean[lane] = group->mean;
            maps->scale[lane] =
                parameter_at(self->layer.tensors[AT_WEIGHT], channel, 1) * group->inverse_deviation;
            maps->shift[lane] = parameter_at(self->layer.tensors[AT_BIAS], channel, 0);
        }
    }
}

static void forward_task(void *context, size_t index, size_t thread)
{
    (void)thread;
    const struct group_norm *self = context;
    const struct layer *layer = context;
    const struct range bunch = bunch_at(layer->pass, index);
    (self->measures ? measure : recall_running)(self, bunch);
    for (size_t block = 0; block < value_blocks(layer->output); block++) {
        struct channel_map maps[MAX_ROWS_APART];
        find_maps(maps, self, bunch, block);
        layer->pass->kernels->channel->apply(layer->output->data + start_of(layer, bunch, block),
                                             maps, plane_of(layer, bunch));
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
    layer_run(layer, bunch_count(layer->pass), forward_task);
    if (self->measures && layer->tensors[AT_MEAN])
        follow_batch(self);
}

static void note_slopes(const struct group_norm *self, size_t image, size_t block,
                        const struct channel_sums *sums)
{
    const struct layer *layer = &self->layer;
    for (size_t lane = 0, channel = block * BLOCK; lane < lanes_in(layer, block);
         lane++, channel++) {
        struct statistics *group = statistics_of(self, image, channel);
        const double weight = parameter_at(layer->tensors[AT_WEIGHT], channel, 1);
        if (channel % self->width == 0)
            group->plain = group->weighted = 0;
        group->plain += (float)(weight * sums->plain[lane]);
        group->weighted += (float)(weight * sums->weighted[lane]);
        *slopes_of(layer, image, channel) = (struct slopes){
            (float)(sums->weighted[lane] * group->inverse_deviation), (float)sums->plain[lane]};
    }
}

static void differentiate_task(void *context, size_t index, size_t thread)
{
    (void)thread;
    const struct layer *layer = context;
    const struct range bunch = bunch_at(layer->pass, index);
    for (size_t block = 0; block < value_blocks(layer->output); block++) {
        struct channel_map maps[MAX_ROWS_APART];
        struct channel_sums sums[MAX_ROWS_APART] = {0};
        find_maps(maps, context, bunch, block);
        layer->pass->kernels->channel->differentiate(
            sums, layer->output->gradient + start_of(layer, bunch, block), maps,
            plane_of(layer, bunch));
        for (size_t i = 0; i < range_length(bunch); i++)
            note_slopes(context, bunch.first + i, block, &sums[i]);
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
static void find_correction(struct channel_map *correction, const struct group_norm *self,
                            size_t image, size_t block)
{
    memcpy(correction->alpha, correction->scale, sizeof correction->alpha);
    const double share =
        self->measures ? -1 / (double)(self->width * value_positions(self->layer.output)) : 0;
    for (size_t lane = 0; lane < lanes_in(&self->layer, block); lane++) {
        const struct statistics *group = statistics_of(self, image, block * BLOCK + lane);
        const double inverse = group->inverse_deviation;
        correction->scale[lane] = (float)(share * inverse * inverse * inverse * group->weighted);
        correction->shift[lane] = (float)(share * inverse * group->plain);
    }
}

static void input_task(void *context, size_t index, size_t thread)
{
    (void)thread;
    const struct layer *layer = context;
    const struct range bunch = bunch_at(layer->pass, index);
    for (size_t block = 0; block < value_blocks(layer->output); block++) {
        struct channel_map maps[MAX_ROWS_APART];
        find_maps(maps, context, bunch, block);
        for (size_t i = 0; i < range_length(bunch); i++)
            find_correction(&maps[i], context, bunch.first + i, block);
        const size_t at = start_of(layer, bunch, block);
        layer->pass->kernels->channel->batch_norm_backward(
            layer->input->gradient + at, layer->output->gradient + at, maps, layer->add_to_input,
            plane_of(layer, bunch));
    }
}

/* The residual takes the output's gradient before the input's can overwrite it. */
static void backward(struct layer *layer)
{
    layer_run(layer, bunch_count(layer->pass), differentiate_task);
    layer_run(layer, value_blocks(layer->output), gather_task);
    if (layer->input->wants_gradient)
        layer_run(layer, bunch_count(layer->pass), input_task);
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
