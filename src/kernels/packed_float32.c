/* Packed products in float32: packing only brings the values together. */
#include "kernels/vector.h"

enum { PER_WORD = 1, SCALED = false };

INLINE void encode_columns(float *panel, const float *from, const size_t *offsets, size_t depth)
{
    for (size_t k = 0; k < depth; k++) {
        UNROLL
        for (size_t lane = 0; lane < BLOCK; lane += LANES)
            store(panel + k * BLOCK + lane, load(from + (offsets ? offsets[k] : k * BLOCK) + lane));
    }
}

typedef vector accumulator;

INLINE void multiply_add(vector *sums, vector a, const vector *b, size_t vectors)
{
    UNROLL
    for (size_t v = 0; v < vectors; v++)
        sums[v] += a * b[v];
}

INLINE vector sums_as_floats(vector sums)
{
    return sums;
}

#include "kernels/packed.h"

const struct packed_kernels EXPORTED(float32) = {size, pack_rows, pack_columns, multiply};
