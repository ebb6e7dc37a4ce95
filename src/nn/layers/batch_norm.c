/* Batch norm, with the residual sum and the activation that follow it. A task takes one block of
 * channels through all its passes, so the block is read from memory once. */
#include <math.h>

#include "nn/layers/activation.h"

static const double epsilon = NORM_EPSILON, momentum = BATCH_NORM_MOMENTUM;

struct batch_norm {
    struct layer layer;
    bool is_fixed; /* Under clipping the batch's statistics would mix its examples. */
    struct parameter *weight, *bias, *running_mean, *running_variance, *batches_tracked;
};

/* What the forward pass normalised one block with; layer.saved holds one for each. */
struct statistics {
    float mean[BLOCK], inverse_deviation[BLOCK];
};

static double values_per_channel(const struct layer *layer)
{
    return (double)(value_positions(layer->output) * layer->pass->batch);
}

static bool uses_batch_statistics(const struct layer *layer)
{
    return layer->pass->random && !((const struct batch_norm *)layer)->is_fixed &&
           batch_norm_measures(layer, layer->pass->batch);
}

static void measure_batch(const struct batch_norm *self, size_t block, struct statistics *used)
{
    const struct layer *layer = &self->layer;
    const float *x = layer->input->data + block * layer->input->plane;
    float *running_mean = self->running_mean->values + block * BLOCK;
    float *running_variance = self->running_variance->values + block * BLOCK;
    /* Measuring from one of the values keeps a large mean from drowning the variance. */
    const float *pivot = x + value_positions(layer->input) / 2 * layer->input->slab;
    const double count = values_per_channel(layer);
    struct channel_sums sums;
    layer->pass->kernels->channel->moments(&sums, x, pivot, layer_plane(layer));

    for (size_t lane = 0; lane < BLOCK; lane++) {
        double offset = sums.plain[lane] / count, mean = pivot[lane] + offset;
        double spread = sums.weighted[lane] / count - offset * offset;
        double variance = spread < 0 ? 0 : spread;
        used->mean[lane] = (float)mean;
        used->inverse_deviation[lane] = (float)(1 / sqrt(variance + epsilon));
        running_mean[lane] += (float)(momentum * (mean - running_mean[lane]));
        running_variance[lane] +=
            (float)(momentum * (variance * count / (count - 1) - running_variance[lane]));
    }
}

static void recall_running(const struct batch_norm *self, size_t block, struct statistics *used)
{
    for (size_t lane = 0, channel = block * BLOCK; lane < BLOCK; lane++, channel++) {
        used->mean[lane] = self->running_mean->values[channel];
        used->inverse_deviation[lane] =
            1 / sqrtf(self->running_variance->values[channel] + (float)epsilon);
    }
}

static struct channel_map normalizing_map(const struct batch_norm *self, size_t block,
                                          const struct statistics *used)
{
    struct channel_map map = activation_map(&self->layer, block);
    for (size_t lane = 0, channel = block * BLOCK; lane < BLOCK; lane++, channel++) {
        map.mean[lane] = used->mean[lane];
        map.scale[lane] = self->weight->values[channel] * used->inverse_deviation[lane];
        map.shift[lane] = self->bias->values[channel];
    }
    return map;
}

static void forward_task(void *context, size_t block, size_t thread)
{
    (void)thread;
    const struct layer *layer = context;
    struct statistics *used = (struct statistics *)layer->saved + block;
    if (block == 0)
        ((struct batch_norm *)context)->batches_tracked->counter += uses_batch_statistics(layer);
    if (uses_batch_statistics(layer))
        measure_batch(context, block, used);
    else
        recall_running(context, block, used);
    struct channel_map map = normalizing_map(context, block, used);
    layer->pass->kernels->channel->apply(layer->output->data + block * layer->output->plane, &map,
                                         layer_plane(layer));
}

/* As the kernel does for a whole batch, but it keeps each image's sums apart. */
static void differentiate_examples(const struct batch_norm *self, size_t block,
                                   const struct statistics *used)
{
    const struct layer *layer = &self->layer;
    struct channel_map map = normalizing_map(self, block, used);
    const struct plane one = {value_positions(layer->output), 1, layer->output->slab};
    float *dy = layer->output->gradient + block * layer->output->plane;
    for (size_t image = 0; image < layer->pass->batch; image++) {
        struct channel_sums sums;
        layer->pass->kernels->channel->differentiate(&sums, dy + image * BLOCK, &map, one);
        for (size_t lane = 0, channel = block * BLOCK; lane < BLOCK; lane++, channel++) {
            parameter_example(self->weight, image)[channel] =
                (float)(sums.weighted[lane] * used->inverse_deviation[lane]);
            parameter_example(self->bias, image)[channel] = (float)sums.plain[lane];
        }
        map.x += BLOCK;
        map.residual = map.residual ? map.residual + BLOCK : NULL;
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

    struct channel_map map = normalizing_map(self, block, used), correction = map;
    struct channel_sums sums = {0};
    if (layer->pass->by_example)
        differentiate_examples(self, block, used);
    else
        kernels->differentiate(&sums, dy, &map, layer_plane(layer));

    /* Each value also moved the batch's mean and variance; the correction accounts for that. */
    double share = uses_batch_statistics(layer) ? -1 / values_per_channel(layer) : 0;
    for (size_t lane = 0, channel = block * BLOCK; lane < BLOCK; lane++, channel++) {
        double inverse = used->inverse_deviation[lane], slope = sums.weighted[lane] * inverse;
        self->weight->gradient[channel] = (float)slope;
        self->bias->gradient[channel] = (float)sums.plain[lane];
        correction.scale[lane] = (float)(share * map.scale[lane] * slope * inverse);
        correction.shift[lane] = (float)(share * map.scale[lane] * sums.plain[lane]);
    }
    activation_pass_gradient(layer, block, layer->side, layer->add_to_side);
    if (layer->input->wants_gradient)
        kernels->batch_norm_backward(layer->input->gradient + at, dy, map.scale, &correction,
                                     layer_plane(layer));
}

static const struct layer_type batch_norm_type = {
    .forward_block = forward_task, .backward_block = backward_task, .works_in_place = true};

struct value *add_batch_norm(struct network *network, struct value *x, struct name name,
                             struct value *residual, enum activation activation)
{
    struct batch_norm *self =
        activation_append(network, &batch_norm_type, sizeof *self, x, residual);
    if (!self)
        return NULL;
    const struct initializer zero = {INITIAL_CONSTANT, 0}, one = {INITIAL_CONSTANT, 1};
    self->layer.operation =
        (struct operation){OPERATION_BATCH_NORM, activation_for(network, activation)};
    self->is_fixed = network->cpu.clips;
    self->layer.needs.saved = value_blocks(x) * sizeof(struct statistics) / sizeof(float);
    self->weight = layer_add_vector(network, name.text, "weight", ROLE_PARAMETER, one);
    self->bias = layer_add_vector(network, name.text, "bias", ROLE_PARAMETER, zero);
    self->running_mean = layer_add_vector(network, name.text, "running_mean", ROLE_STATISTIC, zero);
    self->running_variance =
        layer_add_vector(network, name.text, "running_var", ROLE_STATISTIC, one);
    self->batches_tracked =
        layer_add_vector(network, name.text, "num_batches_tracked", ROLE_COUNTER, zero);
    return network->build_failed ? NULL : self->layer.output;
}
