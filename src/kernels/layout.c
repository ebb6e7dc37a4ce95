/* Kernels that only move values. */
#include "kernels/shuffle.h"

INLINE void transpose_rows(float *to, const float *from, size_t rows)
{
    for (size_t top = 0; top < BLOCK; top += LANES) {
        for (size_t left = 0; left < BLOCK; left += LANES) {
            vector square[LANES];
            UNROLL
            for (size_t i = 0; i < LANES; i++)
                square[i] = top + i < rows ? load(from + (top + i) * BLOCK + left) : splat(0);
            transpose_square(square);
            UNROLL
            for (size_t i = 0; i < LANES; i++)
                store(to + (left + i) * BLOCK + top, square[i]);
        }
    }
}

static void transpose(float *to, const float *from, size_t rows)
{
    if (rows == BLOCK)
        transpose_rows(to, from, BLOCK);
    else
        transpose_rows(to, from, rows);
}

static void gather(float *to, const float *from, const uint32_t *offsets, size_t rows)
{
    for (size_t row = 0; row < rows; row++) {
        const float *source = from + offsets[row];
        UNROLL
        for (size_t lane = 0; lane < BLOCK; lane += LANES)
            store(to + row * BLOCK + lane, load(source + lane));
    }
}

const struct layout_kernels EXPORTED(layout) = {.transpose = transpose, .gather = gather};
