/* Moves values between the lanes of vectors. A *quad* is four lanes, which is as far as AVX2 moves
 * a value cheaply. */
#pragma once

#include "kernels/vector.h"

#if defined(__clang__)
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (integers){__VA_ARGS__})
#endif

#if LANES == 16
#define EACH_QUAD(pattern) pattern(0), pattern(4), pattern(8), pattern(12)
#define EVEN_QUADS 0, 1, 2, 3, 8, 9, 10, 11, 16, 17, 18, 19, 24, 25, 26, 27
#define ODD_QUADS 4, 5, 6, 7, 12, 13, 14, 15, 20, 21, 22, 23, 28, 29, 30, 31
#elif LANES == 8
#define EACH_QUAD(pattern) pattern(0), pattern(4)
#define EVEN_QUADS 0, 1, 2, 3, 8, 9, 10, 11
#define ODD_QUADS 4, 5, 6, 7, 12, 13, 14, 15
#else
#define EACH_QUAD(pattern) pattern(0)
#define EVEN_QUADS 0, 1, 2, 3
#define ODD_QUADS 4, 5, 6, 7
#endif

#define LOW_LANES(at) (at), LANES + (at), (at) + 1, LANES + (at) + 1
#define HIGH_LANES(at) LOW_LANES((at) + 2)
#define LOW_PAIRS(at) (at), (at) + 1, LANES + (at), LANES + (at) + 1
#define HIGH_PAIRS(at) LOW_PAIRS((at) + 2)

/* Transposes each 4x4 square that the quads of four vectors make. */
INLINE void transpose_quads(vector rows[4])
{
    const vector pairs[4] = {
        SHUFFLE(rows[0], rows[1], EACH_QUAD(LOW_LANES)),
        SHUFFLE(rows[2], rows[3], EACH_QUAD(LOW_LANES)),
        SHUFFLE(rows[0], rows[1], EACH_QUAD(HIGH_LANES)),
        SHUFFLE(rows[2], rows[3], EACH_QUAD(HIGH_LANES)),
    };
    UNROLL
    for (size_t i = 0; i < 4; i += 2) {
        rows[i] = SHUFFLE(pairs[i], pairs[i + 1], EACH_QUAD(LOW_PAIRS));
        rows[i + 1] = SHUFFLE(pairs[i], pairs[i + 1], EACH_QUAD(HIGH_PAIRS));
    }
}

/* Transposes inside the 4x4 squares, then deals the squares out like cards until they have changed
 * places too. */
INLINE void transpose_square(vector square[LANES])
{
    UNROLL
    for (size_t i = 0; i < LANES; i += 4)
        transpose_quads(square + i);
    UNROLL
    for (int round = 0; round < __builtin_ctz(LANES / 4); round++) {
        vector dealt[LANES];
        UNROLL
        for (size_t i = 0; i < LANES / 2; i++) {
            const size_t from = i / 4 * 8 + i % 4;
            dealt[i] = SHUFFLE(square[from], square[(from + 4) % LANES], EVEN_QUADS);
            dealt[i + LANES / 2] = SHUFFLE(square[from], square[(from + 4) % LANES], ODD_QUADS);
        }
        UNROLL
        for (size_t i = 0; i < LANES; i++)
            square[i] = dealt[i];
    }
}

/* to[length][BLOCK] = the transpose of from[rows][length], padded with zeros. */
INLINE void transpose_rows(float *to, const float *from, size_t rows, size_t length)
{
    for (size_t top = 0; top < BLOCK; top += LANES) {
        for (size_t left = 0; left < length; left += LANES) {
            vector square[LANES];
            UNROLL
            for (size_t i = 0; i < LANES; i++)
                square[i] = top + i < rows ? load(from + (top + i) * length + left) : splat(0);
            transpose_square(square);
            UNROLL
            for (size_t i = 0; i < LANES; i++)
                store(to + (left + i) * BLOCK + top, square[i]);
        }
    }
}

/* In each lane, quad[choice % 4]. */
INLINE vector pick(const float *quad, integers choice)
{
#if defined(__AVX512F__) && LANES == 16
    return _mm512_permutevar_ps(_mm512_broadcast_f32x4(_mm_load_ps(quad)), (__m512i)choice);
#elif defined(__AVX2__) && LANES == 8
    return _mm256_permutevar_ps(_mm256_broadcast_ps((const __m128 *)quad), (__m256i)choice);
#else
    vector picked = {0};
    UNROLL
    for (size_t lane = 0; lane < LANES; lane++)
        picked[lane] = quad[choice[lane] & 3];
    return picked;
#endif
}
