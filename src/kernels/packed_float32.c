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

INLINE void encode_rows(const float *scales, float *lines, size_t length, const float *from,
                        const size_t *offsets, size_t stride, size_t depth)
{
    (void)scales;
    for (size_t k = 0; k < depth; k += LANES) {
        UNROLL
        for (size_t row = 0; row < LANES; row++)
            store(lines + row * length + k, load(from + vector_offset(k / LANES, stride) +
                                                 (offsets ? offsets[row] : row * BLOCK)));
    }
}

typedef vector accumulator;

INLINE vector multiply_add(vector sums, vector a, vector b)
{
    return sums + a * b;
}

INLINE vector sums_as_floats(vector sums)
{
    return sums;
}

#include "kernels/packed.h"

const struct packed_kernels EXPORTED(float32) = {size, pack_rows, pack_columns, pack_transposed,
                                                 multiply};
