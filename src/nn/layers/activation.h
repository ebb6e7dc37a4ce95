/* What the norms share with sums and plain activations: all end in activation(... + residual). */
#pragma once

#include <math.h>

#include "nn/layer.h"

/* The map of one block, with its inputs and activation set and nothing else. */
struct channel_map activation_map(const struct layer *layer, size_t block);

/* Gives one block of the output's gradient to an input, if that wants it. */
void activation_pass_gradient(const struct layer *layer, size_t block, const struct value *to,
                              bool add);

/* As the kernel differentiate(), for one image of the block that the map is for. */
struct channel_sums activation_differentiate_image(const struct layer *layer,
                                                   const struct channel_map *of_block, size_t block,
                                                   size_t image);

static inline size_t lanes_in(const struct layer *layer, size_t block)
{
    return min_size(BLOCK, layer->output->channels - block * BLOCK);
}

static inline void move_running(const struct layer *layer, size_t channel, double momentum,
                                double mean, double variance)
{
    float *means = layer->tensors[AT_MEAN]->values,
          *variances = layer->tensors[AT_VARIANCE]->values;
    means[channel] += (float)(momentum * (mean - means[channel]));
    variances[channel] += (float)(momentum * (variance - variances[channel]));
}

static inline float running_inverse_deviation(const struct layer *layer, size_t channel)
{
    return 1 / sqrtf(layer->tensors[AT_VARIANCE]->values[channel] + (float)layer->node->epsilon);
}
