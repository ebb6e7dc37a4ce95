/* Packed products in 16-bit integers, of which x86 multiplies two pairs in the room of one float.
 *
 * Each line of a panel is scaled to a Euclidean norm just under 2^15, and rounded. Then, by the
 * Cauchy-Schwarz inequality, no sum overflows 32 bits, so all sums are exact. Rounding costs a
 * product about 1.3e-5 of the two norms; panels are shallow to keep that small beside the product.
 * A line that holds a NaN or an infinity has such a scale, and so passes it on. */
#include <float.h>
#include <math.h>

#include "kernels/shuffle.h"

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

/* The sums of squares of LANES rows. What pads their last block may be anything. */
INLINE vector measure_rows(const float *from, const size_t *offsets, size_t stride, size_t depth)
{
    static const _Alignas(64) float lanes[] = {0, 1, 2,  3,  4,  5,  6,  7,
                                               8, 9, 10, 11, 12, 13, 14, 15};
    vector squares[LANES] = {0};
    for (size_t k = 0; k < depth; k += LANES) {
        const integers inside = load(lanes) < (float)(depth - k);
        UNROLL
        for (size_t row = 0; row < LANES; row++) {
            const vector x =
                choose(inside, load_row(from + vector_offset(k / LANES, stride), offsets, row, 0),
                       splat(0));
            squares[row] += x * x;
        }
    }
    return sum_each(squares);
}

INLINE void encode_rows(float *scales, float *lines, size_t length, const float *from,
                        const size_t *offsets, size_t stride, size_t depth)
{
    _Alignas(64) float factors[LANES];
    store(factors, normalize(scales, measure_rows(from, offsets, stride, depth), depth));
    for (size_t k = 0; k < depth; k += (size_t)2 * LANES) {
        const float *left = from + vector_offset(k / LANES, stride);
        const float *right = k + LANES < depth ? from + vector_offset(k / LANES + 1, stride) : left;
        UNROLL
        for (size_t row = 0; row < LANES; row++) {
            const vector a = load_row(left, offsets, row, 0), b = load_row(right, offsets, row, 0);
            store(lines + row * length + k / 2,
                  pair(SHUFFLE(a, b, EVERY_OTHER(0)), SHUFFLE(a, b, EVERY_OTHER(1)),
                       splat(factors[row])));
        }
    }
}

typedef integers accumulator;

/* Given the intrinsics, GCC 12 copies and spills the sums, at half the speed. */
INLINE integers multiply_add(integers sums, vector a, vector b)
{
#if defined(__AVX512F__) && LANES == 16
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
#elif defined(__AVX2__) && LANES == 8
    vector products;
    __asm__("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+x"(sums), "=x"(products) : "x"(a), "x"(b));
    return sums;
#else
    const integers lows = ((integers)((words)a << 16) >> 16) * ((integers)((words)b << 16) >> 16);
    return (integers)((words)sums + (words)lows +
                      (words)(((integers)a >> 16) * ((integers)b >> 16)));
#endif
}

INLINE vector sums_as_floats(integers sums)
{
    return as_floats(sums);
}

#include "kernels/packed.h"

const struct packed_kernels EXPORTED(int16) = {size, pack_rows, pack_columns, pack_transposed,
                                               multiply};
