/* Kernels that combine slabs element by element: pooling, depthwise convolution, scaling. */
#include "kernels/vector.h"

/* Independent sums that hide the latency of an addition. */
#define CHAINS ((size_t)8)

INLINE void maximum_of(float *y, uint8_t *choices, const float *const *sources, size_t source_count,
                       float floor, size_t count)
{
    for (size_t at = 0; at < count; at += LANES) {
        struct winner winner = no_winner(floor);
#pragma GCC unroll 4
        for (size_t i = 0; i < source_count; i++)
            winner = contest(winner, load(sources[i] + at), (int32_t)i);
        store(y + at, winner.value);
        store_bytes(choices + at, winner.choice);
    }
}

static void maximum(float *y, uint8_t *choices, const float *const *sources, size_t source_count,
                    float floor, size_t count)
{
    if (source_count == 4) {
        const float *const square[] = {sources[0], sources[1], sources[2], sources[3]};
        maximum_of(y, choices, square, 4, floor, count);
    } else {
        maximum_of(y, choices, sources, source_count, floor, count);
    }
}

static void max_pool_backward(float *dx, const float *dy, const uint8_t *choices, int choice,
                              bool add, size_t count)
{
#pragma GCC unroll 2
    for (size_t at = 0; at < count; at += LANES)
        store_or_add(dx + at, choose(load_bytes(choices + at) == choice, load(dy + at), splat(0)),
                     add);
}

INLINE void weigh_vectors(float *y, size_t at, size_t vectors, const struct term *terms,
                          size_t term_count, const float *bias, bool add)
{
    vector sums[CHAINS];
    UNROLL
    for (size_t v = 0; v < vectors; v++)
        sums[v] = bias ? load(bias + v * LANES % BLOCK) : splat(0);
    for (size_t t = 0; t < term_count; t++) {
        UNROLL
        for (size_t v = 0; v < vectors; v++)
            sums[v] += load(terms[t].a + at + v * LANES) * load(terms[t].b + v * LANES % BLOCK);
    }
    UNROLL
    for (size_t v = 0; v < vectors; v++)
        store_or_add(y + at + v * LANES, sums[v], add);
}

static void depthwise_fma(float *y, const struct term *terms, size_t term_count, const float *bias,
                          bool add, size_t rows)
{
    size_t at = 0;
    for (; at + CHAINS * LANES <= rows * BLOCK; at += CHAINS * LANES)
        weigh_vectors(y, at, CHAINS, terms, term_count, bias, add);
    for (; at < rows * BLOCK; at += BLOCK)
        weigh_vectors(y, at, VECTORS_PER_BLOCK, terms, term_count, bias, add);
}

INLINE void reduce_rows(float *sums, const float *a, const float *b, bool multiplied, size_t rows)
{
    vector chains[CHAINS] = {0};
    size_t at = 0;
    for (; at + CHAINS * LANES <= rows * BLOCK; at += CHAINS * LANES) {
        UNROLL
        for (size_t v = 0; v < CHAINS; v++)
            chains[v] +=
                load(a + at + v * LANES) * (multiplied ? load(b + at + v * LANES) : splat(1));
    }
    for (; at < rows * BLOCK; at += BLOCK) {
        UNROLL
        for (size_t v = 0; v < VECTORS_PER_BLOCK; v++)
            chains[v] +=
                load(a + at + v * LANES) * (multiplied ? load(b + at + v * LANES) : splat(1));
    }
    UNROLL
    for (size_t v = VECTORS_PER_BLOCK; v < CHAINS; v++)
        chains[v % VECTORS_PER_BLOCK] += chains[v];
    UNROLL
    for (size_t v = 0; v < VECTORS_PER_BLOCK; v++)
        store_or_add(sums + v * LANES, chains[v], true);
}

static void correlate(float *sums, const float *a, const float *b, size_t rows)
{
    reduce_rows(sums, a, b, true, rows);
}

static void sum_rows(float *sums, const float *a, size_t rows)
{
    reduce_rows(sums, a, a, false, rows);
}

static void multiply(float *y, const float *a, const float *b, bool add, size_t count)
{
    for (size_t at = 0; at < count; at += LANES)
        store_or_add(y + at, load(a + at) * load(b + at), add);
}

static void scale(float *y, const float *x, float factor, bool add, size_t count)
{
    for (size_t at = 0; at < count; at += LANES)
        store_or_add(y + at, load(x + at) * factor, add);
}

/* The compiler vectorises this. With floats it would branch, unpredictably. */
static void draw_mask(float *mask, struct random *random, uint32_t threshold, float kept,
                      size_t count)
{
    struct random stream = *random;
    uint32_t kept_bits;
    memcpy(&kept_bits, &kept, sizeof kept);
    for (size_t at = 0; at < count; at++) {
        const uint32_t bits = (uint32_t)random_bits(&stream) >= threshold ? kept_bits : 0;
        memcpy(mask + at, &bits, sizeof bits);
    }
    *random = stream;
}

const struct window_kernels EXPORTED(window) = {
    .maximum = maximum,
    .max_pool_backward = max_pool_backward,
    .depthwise_fma = depthwise_fma,
    .correlate = correlate,
    .sum_rows = sum_rows,
    .multiply = multiply,
    .scale = scale,
    .draw_mask = draw_mask,
};
