/* Kernels that only move values. */
#include "kernels/shuffle.h"

static void transpose(float *to, size_t to_stride, struct submatrix from)
{
    for (size_t column = 0; column < from.columns; column += BLOCK) {
        for (size_t row = 0; row < from.rows; row += BLOCK) {
            float *square = to + row / BLOCK * to_stride + column * BLOCK;
            if (row + BLOCK <= from.rows)
                transpose_rows(square, element_of(from, row, column), BLOCK, BLOCK);
            else
                transpose_rows(square, element_of(from, row, column), from.rows - row, BLOCK);
        }
    }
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
