/* Depthwise convolution of a strip of outputs. Each input that is loaded serves all the outputs
 * that it reaches, so the loops are unrolled for each side, stride and width. */
#include <assert.h>

#include "kernels/vector.h"

struct shape {
    size_t side, stride, width;
};

INLINE size_t span(struct shape shape)
{
    return (shape.width - 1) * shape.stride + shape.side;
}

/* The output that reads this column through this tap, or at least `width` if there is none. */
INLINE size_t reader(struct shape shape, size_t column, size_t tap)
{
    assert(shape.stride > 0);
    return column >= tap && (column - tap) % shape.stride == 0 ? (column - tap) / shape.stride
                                                               : shape.width;
}

INLINE void forward_with(const struct strip *strip, struct shape shape)
{
    for (size_t at = 0; at < strip->images * BLOCK; at += LANES) {
        vector sums[STRIP_WIDTH];
        UNROLL
        for (size_t i = 0; i < shape.width; i++)
            sums[i] = strip->bias ? load(strip->bias + at % BLOCK) : splat(0);
        for (size_t row = 0; row < strip->rows; row++) {
            const bool fetch = row + shape.stride >= strip->rows && at % BLOCK == 0;
            vector weights[STRIP_TAPS];
            UNROLL
            for (size_t tap = 0; tap < shape.side; tap++)
                weights[tap] =
                    load(strip->weights + (row * shape.side + tap) * strip->tap_size + at % BLOCK);
            UNROLL
            for (size_t column = 0; column < span(shape); column++) {
                const vector x = load(strip->x[row][column] + at);
                UNROLL
                for (size_t tap = 0; tap < shape.side; tap++)
                    if (reader(shape, column, tap) < shape.width)
                        sums[reader(shape, column, tap)] += x * weights[tap];
            }
            for (size_t column = 0; fetch && column < shape.width * shape.stride; column++)
                __builtin_prefetch(strip->x[row][column + shape.side / 2] + at + strip->x_ahead, 0,
                                   2);
        }
        UNROLL
        for (size_t i = 0; i < shape.width; i++) {
            __builtin_prefetch(strip->y + i * strip->slab + at + strip->y_ahead, 0, 2);
            store(strip->y + i * strip->slab + at, sums[i]);
        }
    }
}

/* One row of taps, for the lanes from `lane` on. */
INLINE void backward_row(const struct strip *strip, struct shape shape, size_t row, size_t lane)
{
    const size_t first_tap = row * shape.side * strip->tap_size + lane;
    const bool fetch = row + shape.stride >= strip->rows && lane == 0;
    vector weights[STRIP_TAPS], sums[STRIP_TAPS][2] = {0};
    UNROLL
    for (size_t tap = 0; tap < shape.side; tap++)
        weights[tap] = load(strip->weights + first_tap + tap * strip->tap_size);
    for (size_t at = lane; at < strip->images * BLOCK; at += BLOCK) {
        vector dy[STRIP_WIDTH];
        UNROLL
        for (size_t i = 0; i < shape.width; i++)
            dy[i] = load(strip->y + i * strip->slab + at);
        UNROLL
        for (size_t column = 0; column < span(shape); column++) {
            const vector x = load(strip->x[row][column] + at);
            vector dx = load(strip->dx[row][column] + at);
            UNROLL
            for (size_t tap = 0; tap < shape.side; tap++) {
                const size_t i = reader(shape, column, tap);
                if (i < shape.width) {
                    dx += dy[i] * weights[tap];
                    sums[tap][LANES == 16 && i % 2] += dy[i] * x;
                }
            }
            store(strip->dx[row][column] + at, dx);
        }
        for (size_t column = 0; fetch && column < shape.width * shape.stride; column++) {
            __builtin_prefetch(strip->x[row][column + shape.side / 2] + at + strip->x_ahead, 0, 2);
            __builtin_prefetch(strip->dx[row][column + shape.side / 2] + at + strip->x_ahead, 0, 2);
        }
        for (size_t i = 0; row == 0 && lane == 0 && i < shape.width; i++)
            __builtin_prefetch(strip->y + i * strip->slab + at + strip->y_ahead, 0, 2);
    }
    UNROLL
    for (size_t tap = 0; tap < shape.side; tap++)
        store_or_add(strip->weight_gradient + first_tap + tap * strip->tap_size,
                     sums[tap][0] + sums[tap][1], true);
}

INLINE void backward_with(const struct strip *strip, struct shape shape)
{
    for (size_t row = 0; row < strip->rows; row++)
        for (size_t lane = 0; lane < BLOCK; lane += LANES)
            backward_row(strip, shape, row, lane);
}

typedef void strip_function(const struct strip *strip, struct shape shape);

INLINE void specialize(const struct strip *strip, strip_function *function)
{
    UNROLL
    for (size_t i = 0; i < 4; i++) {
        const size_t side = i / 2 ? 5 : 3, stride = 1 + i % 2;
        UNROLL
        for (size_t width = MIN_STRIP_WIDTH; width <= STRIP_WIDTH; width++)
            if (strip->side == side && strip->stride == stride && strip->width == width)
                function(strip, (struct shape){side, stride, width});
    }
}

static void forward(const struct strip *strip)
{
    specialize(strip, forward_with);
}

static void backward(const struct strip *strip)
{
    specialize(strip, backward_with);
}

const struct depthwise_kernels EXPORTED(depthwise) = {.forward = forward, .backward = backward};
