/* Matrix products, and convolutions as products of their windows. */
#pragma once

#include "engine/gpu/device.h"

/* A matrix that is stored line after line. With `taps`, a line has that many pieces, which are
 * `tap_stride` apart, or else are at the positions of an image that `sources` names. */
struct operand {
    const struct buffer *buffer;
    size_t offset; /* In floats. */
    bool transposed;
    size_t taps, tap_stride;
    const struct tap_table *sources; /* Only for the first factor. */
};

/* For each position and tap, one of the `sources` positions of an image, or ABSENT. */
struct tap_table {
    const struct buffer *entries;
    size_t positions, sources;
};

/* c[rows][columns] = (or +=) a[rows][depth] * b[depth][columns]. Only one may be transposed. */
struct matrix_product {
    size_t rows, columns, depth;
    struct operand a, b, c;
    const struct buffer *room; /* See product_room(). */
    bool add;
    bool rough;         /* The factors may be rounded to bfloat16. */
    const size_t *bias; /* Where in b's buffer there is a row to add to all, or NULL. */
};

/* The floats that a product of this size, or a smaller one, needs for its partial results. */
size_t product_room(size_t rows, size_t columns, size_t depth);

void device_multiply(struct device *device, struct matrix_product product);
