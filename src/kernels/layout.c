/* Kernels that only move values. */
#include "kernels/vector.h"

/* Half of a and half of b, alternating. log2(LANES) rounds of this transpose a square. */
#if LANES == 16
#define LOW_HALVES 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define HIGH_HALVES 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31
#elif LANES == 4
#define LOW_HALVES 0, 4, 1, 5
#define HIGH_HALVES 2, 6, 3, 7
#endif

#if defined(__clang__)
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (integers){__VA_ARGS__})
#endif

#if LANES == 8

/* AVX2 shuffles cheaply only inside each half of a vector, so the halves change places last. */
INLINE void transpose_square(vector square[LANES])
{
    vector pairs[LANES], fours[LANES];
    UNROLL
    for (size_t i = 0; i < LANES; i += 2) {
        pairs[i] = SHUFFLE(square[i], square[i + 1], 0, 8, 1, 9, 4, 12, 5, 13);
        pairs[i + 1] = SHUFFLE(square[i], square[i + 1], 2, 10, 3, 11, 6, 14, 7, 15);
    }
    UNROLL
    for (size_t i = 0; i < LANES; i += 2) {
        size_t from = i / 4 * 4 + i / 2 % 2;
        fours[i] = SHUFFLE(pairs[from], pairs[from + 2], 0, 1, 8, 9, 4, 5, 12, 13);
        fours[i + 1] = SHUFFLE(pairs[from], pairs[from + 2], 2, 3, 10, 11, 6, 7, 14, 15);
    }
    UNROLL
    for (size_t i = 0; i < 4; i++) {
        square[i] = SHUFFLE(fours[i], fours[i + 4], 0, 1, 2, 3, 8, 9, 10, 11);
        square[i + 4] = SHUFFLE(fours[i], fours[i + 4], 4, 5, 6, 7, 12, 13, 14, 15);
    }
}

#else

INLINE void transpose_square(vector square[LANES])
{
    UNROLL
    for (int round = 0; round < __builtin_ctz(LANES); round++) {
        vector mixed[LANES];
        UNROLL
        for (size_t i = 0; i < LANES / 2; i++) {
            mixed[2 * i] = SHUFFLE(square[i], square[i + LANES / 2], LOW_HALVES);
            mixed[2 * i + 1] = SHUFFLE(square[i], square[i + LANES / 2], HIGH_HALVES);
        }
        UNROLL
        for (size_t i = 0; i < LANES; i++)
            square[i] = mixed[i];
    }
}

#endif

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

static void gather(float *to, const float *from, const uint32_t *indices, size_t rows)
{
    for (size_t row = 0; row < rows; row++) {
        const float *source = from + indices[row] * BLOCK;
        UNROLL
        for (size_t lane = 0; lane < BLOCK; lane += LANES)
            store(to + row * BLOCK + lane, load(source + lane));
    }
}

const struct layout_kernels EXPORTED(layout) = {.transpose = transpose, .gather = gather};
