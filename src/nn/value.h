/* How the CPU holds what flows between layers. */
#pragma once

#include "base/size.h"
#include "kernels/kernels.h"

/* A tensor that flows between layers, stored as [block of channels][position][image][BLOCK].
 * So a position is a blocked images x channels matrix, and a convolution is a sum of products.
 *
 * The network's input is different, since three channels would waste most of a block. It is a
 * blocked matrix with a column for each image and a row for each [channel][position], followed
 * by a row of zeros and a row of ones. */
struct value {
    size_t channels, height, width;
    size_t slab;  /* Floats from one position to the next. */
    size_t plane; /* Floats from one block to the next. */
    float *data, *gradient;
    float *kept;              /* Where the data go when the backward pass will need them. */
    const struct value *host; /* If not NULL, `kept` is this far into the host's. */
    size_t place;
    bool is_input, wants_gradient, is_kept;
};

static inline size_t value_positions(const struct value *value)
{
    return value->height * value->width;
}

static inline size_t value_blocks(const struct value *value)
{
    return divide_up(value->channels, BLOCK);
}

static inline size_t value_size(const struct value *value)
{
    return size_product(value_blocks(value), value->plane);
}

static inline size_t value_offset(const struct value *value, size_t block, size_t position)
{
    return block * value->plane + position * value->slab;
}

static inline size_t value_index(const struct value *value, size_t image, size_t channel,
                                 size_t position)
{
    if (value->is_input)
        return image / BLOCK * value->plane +
               (channel * value_positions(value) + position) * BLOCK + image % BLOCK;
    return value_offset(value, channel / BLOCK, position) + image * BLOCK + channel % BLOCK;
}
