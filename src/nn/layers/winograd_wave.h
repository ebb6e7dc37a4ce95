/* The output of a Winograd convolution is cut into tiles. A tile's *patch* of inputs transforms to
 * as many *points*, and those transform back to its outputs.
 *
 * Tiles go through in *waves*, with their images stacked as the rows of one matrix, so that a small
 * batch still has enough rows and a wave's points stay in the cache. */
#pragma once

#include "nn/layers/convolution.h"

enum { MAX_TAPS = 25, MAX_POINTS = MAX_PATCH * MAX_PATCH };

/* How a layer's tiles and images are cut into waves. */
struct waves {
    const struct convolution *convolution;
    const struct winograd_transforms *transforms;
    size_t side, points; /* Of a tile. */
    size_t tiles_across, tile_total, most_tiles, most_images;
    size_t slab, stride; /* Points are kept as [block][point][row][BLOCK], with these steps. */
};

struct wave {
    struct waves of;
    struct range tiles, images;
    size_t rows;
    bool first, last;
};

static inline void spread(float **pointers, size_t count, float *first, size_t stride)
{
    for (size_t i = 0; i < count; i++)
        pointers[i] = first + i * stride;
}

/* Of whole rows. */
static inline void run_transform(transform_kernel *kernel, float **to, float **from, size_t rows)
{
    kernel(to, (const float *const *)from, (struct slab_part){rows, BLOCK});
}

/* Of at most so many images and tiles each, but of at least one tile. */
struct waves waves_plan(const struct convolution *convolution, size_t images, size_t tiles);

/* The images change faster than the tiles. */
size_t waves_count(const struct waves *waves, size_t batch);
struct wave waves_at(const struct waves *waves, size_t index);

/* Floats of `spare` that the functions below need. */
static inline size_t waves_spare(const struct waves *waves)
{
    return (waves->most_images + 1) * BLOCK * waves->side * waves->side;
}

/* Each moves one block between a value of the layer and its points, through any pooling. */
void wave_read_input(const struct wave *wave, size_t block, float *points);
void wave_write_output(const struct wave *wave, size_t block, float *points, float *spare);
void wave_read_output_gradient(const struct wave *wave, size_t block, float *points, float *spare,
                               bool for_bias_too);
void wave_add_input_gradient(const struct wave *wave, size_t block, float *points, float *spare);

/* One of `pieces` pieces of the part of a value that is a row of tiles ahead of this wave. */
struct submatrix wave_ahead(const struct wave *wave, const struct value *value, float *data,
                            size_t piece, size_t pieces);
