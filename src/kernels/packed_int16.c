/* Packed products in 16-bit integers, of which x86 multiplies two pairs in the room of one float.
 *
 * Each line of a panel is scaled to a Euclidean norm just under 2^15, and rounded. Then, by the
 * Cauchy-Schwarz inequality, no sum overflows 32 bits, so all sums are exact. Rounding costs a
 * product about 1.3e-5 of the two norms; panels are shallow to keep that small beside the product.
 * A line that holds a NaN or an infinity has such a scale, and so passes it on. */
#include <float.h>
#include <math.h>

#include "kernels/vector.h"

enum { PER_WORD = 2, SCALED = true };

#define NORM 32760.0F /* Leaves room for the rounding of the norm itself. */

/* Rounds both times the factor, and joins them as the halves of each word. */
INLINE vector pair(vector low, vector high, vector factor)
{
    const float rounder = 0x1.8p23F; /* Adding it leaves the nearest integer in the low bits. */
    const words lows = (words)(low * factor + rounder), highs = (words)(high * factor + rounder);
#if defined(__AVX2__) && LANES == 8
    return (vector)_mm256_blend_epi16((__m256i)lows, (__m256i)(highs << 16), 0xAA);
#else
    return (vector)((lows & 0xFFFF) | highs << 16);
#endif
}

/* Stores the scales of lines with these sums of squares, and returns what to multiply them by. */
INLINE vector normalize(float *scales, vector squares, size_t depth)
{
    /* The last term makes up for squares that were too small for a float. */
    const vector norms = square_root(squares + (float)depth * FLT_MIN);
    store(scales, norms * (1 / NORM));
    return NORM / norms;
}

INLINE vector load_row(const float *from, const size_t *offsets, size_t row, size_t v)
{
    return load(from + (offsets ? offsets[row] : row * BLOCK) + v * LANES);
}

INLINE void measure_columns(vector *sums, const float *from, const size_t *offsets, size_t depth)
{
    enum { CHAINS = 4 };
    vector squares[CHAINS][VECTORS_PER_BLOCK] = {0};
    size_t k = 0;
    for (; k + CHAINS <= depth; k += CHAINS) {
        UNROLL
        for (size_t i = 0; i < CHAINS * VECTORS_PER_BLOCK; i++) {
            const size_t chain = i / VECTORS_PER_BLOCK, v = i % VECTORS_PER_BLOCK;
            const vector x = load_row(from, offsets, k + chain, v);
            squares[chain][v] += x * x;
        }
    }
    UNROLL
    for (size_t v = 0; v < VECTORS_PER_BLOCK; v++) {
        for (size_t rest = k; rest < depth; rest++)
            squares[0][v] += load_row(from, offsets, rest, v) * load_row(from, offsets, rest, v);
        sums[v] = (squares[0][v] + squares[1][v]) + (squares[2][v] + squares[3][v]);
    }
}

INLINE void encode_columns(float *panel, const float *from, const size_t *offsets, size_t depth)
{
    vector factors[VECTORS_PER_BLOCK];
    measure_columns(factors, from, offsets, depth);
    UNROLL
    for (size_t v = 0; v < VECTORS_PER_BLOCK; v++)
        factors[v] = normalize(panel + v * LANES, factors[v], depth);
    panel += BLOCK;
#pragma GCC unroll 2
    for (size_t k = 0; k + 1 < depth; k += 2) {
        UNROLL
        for (size_t v = 0; v < VECTORS_PER_BLOCK; v++)
            store(
                panel + k / 2 * BLOCK + v * LANES,
                pair(load_row(from, offsets, k, v), load_row(from, offsets, k + 1, v), factors[v]));
    }
    for (size_t v = 0; depth % 2 && v < VECTORS_PER_BLOCK; v++)
        store(panel + depth / 2 * BLOCK + v * LANES,
              pair(load_row(from, offsets, depth - 1, v), splat(0), factors[v]));
}

typedef integers accumulator;

/* Given the intrinsics, GCC 12 copies and spills the sums, at half the speed. */
INLINE void multiply_add(integers *sums, vector a, const vector *b, size_t vectors)
{
#if defined(__AVX2__) && LANES == 8
    vector products;
    if (vectors == 2) /* In this order fewer additions take a multiplier's turn. */
        __asm__("vpmaddwd %4, %3, %2; vpmaddwd %5, %3, %3; vpaddd %2, %0, %0; vpaddd %3, %1, %1"
                : "+x"(sums[0]), "+x"(sums[1]), "=&x"(products), "+&x"(a)
                : "x"(b[0]), "x"(b[1]));
    else
        __asm__("vpmaddwd %2, %1, %1; vpaddd %1, %0, %0" : "+x"(sums[0]), "+x"(a) : "x"(b[0]));
#else
    UNROLL
    for (size_t v = 0; v < vectors; v++) {
#if defined(__AVX512F__) && LANES == 16
        __asm__("vpdpwssd %2, %1, %0" : "+v"(sums[v]) : "v"(a), "v"(b[v]));
#else
        const integers lows =
            ((integers)((words)a << 16) >> 16) * ((integers)((words)b[v] << 16) >> 16);
        sums[v] = (integers)((words)sums[v] + (words)lows +
                             (words)(((integers)a >> 16) * ((integers)b[v] >> 16)));
#endif
    }
#endif
}

INLINE vector sums_as_floats(integers sums)
{
    return as_floats(sums);
}

#include "kernels/packed.h"

const struct packed_kernels EXPORTED(int16) = {size, pack_rows, pack_columns, multiply};
