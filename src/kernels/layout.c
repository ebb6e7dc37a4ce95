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

INLINE vector picked(const float *row, integers lanes)
{
#if defined(__AVX512F__) && LANES == 16
    return _mm512_permutexvar_ps((__m512i)lanes, load(row));
#elif defined(__AVX2__) && LANES == 8
    return choose(lanes < LANES, _mm256_permutevar8x32_ps(load(row), (__m256i)lanes),
                  _mm256_permutevar8x32_ps(load(row + LANES), (__m256i)lanes));
#else
    vector values = {0};
    for (size_t lane = 0; lane < LANES; lane++)
        values[lane] = row[(size_t)lanes[lane] % BLOCK];
    return values;
#endif
}

static void pick_lanes(float *to, const float *from, const int32_t *lanes, bool add, size_t rows)
{
    integers wanted[VECTORS_PER_BLOCK];
    memcpy(wanted, lanes, sizeof wanted);
    for (size_t at = 0; at < rows * BLOCK; at += BLOCK) {
        UNROLL
        for (size_t v = 0; v < VECTORS_PER_BLOCK; v++)
            store_or_add(to + at + v * LANES,
                         choose(wanted[v] >= 0, picked(from + at, wanted[v]), splat(0)), add);
    }
}

const struct layout_kernels EXPORTED(layout) = {
    .transpose = transpose, .gather = gather, .pick = pick_lanes};
