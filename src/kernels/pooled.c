/* The convolution of the images and the 2x2 max pooling after it, as one. */
#include "kernels/shuffle.h"

enum { CORNERS = 4 };

/* Going forward a vector holds images, so a layer of few channels wastes no lanes. The corners of
 * this many channels fill the register file. */
enum { MAX_CHANNELS = LANES == 16 ? 6 : 3 };

/* Going backward a vector holds channels, and this many taps hide the latency of their sums. */
enum { TAPS_AT_ONCE = 7, IMAGES_AT_ONCE = 64 };

INLINE const float *images_from(const struct pooled_window *window, size_t first)
{
    return window->x + first / BLOCK * window->x_stride + first % BLOCK;
}

/* Fills `channels` rows of best and of choices, for the LANES images at x. */
INLINE void pool_channels(vector *best, vector *choices, const struct pooled_window *window,
                          const float *x, const float *weights, const float *bias, size_t channels)
{
    vector sums[MAX_CHANNELS][CORNERS];
    UNROLL
    for (size_t c = 0; c < channels; c++) {
        UNROLL
        for (size_t corner = 0; corner < CORNERS; corner++)
            sums[c][corner] = splat(bias ? bias[c] : 0);
    }
    const uint32_t *offsets = window->offsets;
    for (size_t tap = 0; tap < window->taps; tap++, offsets += CORNERS, weights += BLOCK) {
        UNROLL
        for (size_t corner = 0; corner < CORNERS; corner++) {
            const vector values = load(x + offsets[corner]);
            UNROLL
            for (size_t c = 0; c < channels; c++)
                sums[c][corner] += weights[c] * values;
        }
    }
    UNROLL
    for (size_t c = 0; c < channels; c++) {
        struct winner winner = no_winner(window->floor);
        UNROLL
        for (int corner = 0; corner < CORNERS; corner++)
            winner = contest(winner, sums[c][corner], corner);
        best[c] = winner.value;
        choices[c] = (vector)winner.choice;
    }
}

/* Writes the rows of one block, which hold channels, as the rows of `count` images. */
INLINE void store_transposed(float *y, uint8_t *bytes, vector *best, vector *choices, size_t count)
{
    for (size_t left = 0; left < BLOCK; left += LANES) {
        transpose_square(best + left);
        transpose_square(choices + left);
        for (size_t row = 0; row < count; row++) {
            store(y + row * BLOCK + left, best[left + row]);
            store_bytes(bytes + row * BLOCK + left, (integers)choices[left + row]);
        }
    }
}

static void forward(const struct pooled_window *window, const float *weights, const float *bias)
{
    for (size_t first = 0; first < window->images; first += LANES) {
        for (size_t block = 0; block * BLOCK < window->channels; block++) {
            const size_t channels = min_size(BLOCK, window->channels - block * BLOCK);
            vector best[BLOCK], choices[BLOCK];
            for (size_t c = 0, count; c < channels; c += count) {
                count = next_even_share(channels - c, MAX_CHANNELS);
                UNROLL
                for (size_t constant = 1; constant <= MAX_CHANNELS; constant++)
                    if (count == constant)
                        pool_channels(best + c, choices + c, window, images_from(window, first),
                                      weights + block * window->taps * BLOCK + c,
                                      bias ? bias + block * BLOCK + c : NULL, constant);
            }
            for (size_t c = channels; c < BLOCK; c++)
                best[c] = choices[c] = splat(0);
            const size_t at = block * window->y_stride + first * BLOCK;
            store_transposed(window->y + at, window->choices + at, best, choices,
                             min_size(LANES, window->images - first));
        }
    }
}

/* The four corners under one tap, side by side for each image. */
struct quads {
    vector of[TAPS_AT_ONCE][IMAGES_AT_ONCE / LANES][CORNERS];
};

/* Of the first tap. Each later one's is IMAGES_AT_ONCE quads further on. */
INLINE const float *quad_of(const struct quads *quads, size_t image)
{
    return (const float *)quads + (image / LANES * 4 + image % 4) * LANES + image % LANES / 4 * 4;
}

/* Taps past the last repeat it. */
INLINE void collect_quads(struct quads *quads, const struct pooled_window *window, size_t first_tap,
                          size_t first, size_t count)
{
    for (size_t tap = 0; tap < TAPS_AT_ONCE; tap++) {
        const uint32_t *offsets =
            window->offsets + min_size(first_tap + tap, window->taps - 1) * CORNERS;
        for (size_t image = 0; image < count; image += LANES) {
            const float *x = images_from(window, first + image);
            vector corners[CORNERS];
            UNROLL
            for (size_t corner = 0; corner < CORNERS; corner++)
                corners[corner] = load(x + offsets[corner]);
            transpose_quads(corners);
            UNROLL
            for (size_t i = 0; i < CORNERS; i++)
                quads->of[tap][image / LANES][i] = corners[i];
        }
    }
}

/* Only the corner that won has a gradient, so each lane picks its own: a quarter of the work. */
INLINE void correlate_quads(float *gradient, size_t taps, const struct quads *quads,
                            const float *dy, const uint8_t *choices, size_t count)
{
    vector sums[TAPS_AT_ONCE] = {0};
    for (size_t image = 0; image < count; image++) {
        const integers choice = load_bytes(choices + image * BLOCK);
        const vector slope = choose(choice == NO_CHOICE, splat(0), load(dy + image * BLOCK));
        const float *quad = quad_of(quads, image);
        UNROLL
        for (size_t tap = 0; tap < TAPS_AT_ONCE; tap++, quad += (size_t)CORNERS * IMAGES_AT_ONCE)
            sums[tap] += slope * pick(quad, choice);
    }
    UNROLL
    for (size_t tap = 0; tap < TAPS_AT_ONCE; tap++)
        if (tap < taps)
            store_or_add(gradient + tap * BLOCK, sums[tap], true);
}

static void backward(const struct pooled_window *window, float *gradient)
{
    struct quads quads;
    for (size_t first = 0; first < window->images; first += IMAGES_AT_ONCE) {
        const size_t count = min_size(IMAGES_AT_ONCE, window->images - first);
        for (size_t tap = 0; tap < window->taps; tap += TAPS_AT_ONCE) {
            collect_quads(&quads, window, tap, first, count);
            for (size_t c = 0; c < window->channels; c += LANES) {
                const size_t at = c / BLOCK * window->y_stride + first * BLOCK + c % BLOCK;
                correlate_quads(gradient + (c / BLOCK * window->taps + tap) * BLOCK + c % BLOCK,
                                window->taps - tap, &quads, window->y + at, window->choices + at,
                                count);
            }
        }
    }
}

const struct pooled_kernels EXPORTED(pooled) = {.forward = forward, .backward = backward};
