/* The size of one example, or of what a model makes of it. */
#pragma once

#include <stdbool.h>

#include "base/size.h"

/* A sequence has a height of 1, and a plain row of numbers has only channels. */
struct shape {
    size_t channels, height, width;
};

static inline size_t shape_positions(struct shape shape)
{
    return size_product(shape.height, shape.width);
}

static inline size_t shape_elements(struct shape shape)
{
    return size_product(shape.channels, shape_positions(shape));
}

static inline bool shape_equal(struct shape a, struct shape b)
{
    return a.channels == b.channels && a.height == b.height && a.width == b.width;
}
