#include "nn/layers/winograd_wave.h"

#include <string.h>

struct waves waves_plan(const struct convolution *convolution, size_t images, size_t tiles)
{
    const struct winograd_kernels *kernels = convolution->layer.pass->kernels->winograd;
    const size_t patch = convolution->patch, side = patch + 1 - convolution->window.side;
    struct waves waves = {convolution,
                          (convolution->window.side == 3 ? kernels->of_3 : kernels->of_5) +
                              (patch - MIN_PATCH),
                          side, patch * patch, divide_up(convolution->width, side)};
    waves.tile_total = waves.tiles_across * divide_up(convolution->height, side);
    waves.most_images = images;
    waves.most_tiles = min_size(max_size(tiles, 1), waves.tile_total);
    waves.slab = slab_stride(waves.most_tiles * waves.most_images);
    waves.stride = waves.points * waves.slab + BLOCK;
    return waves;
}

size_t waves_count(const struct waves *waves, size_t batch)
{
    return divide_up(waves->tile_total, waves->most_tiles) * divide_up(batch, waves->most_images);
}

static struct range piece_of(size_t total, size_t index, size_t length)
{
    return (struct range){index * length, min_size((index + 1) * length, total)};
}

struct wave waves_at(const struct waves *waves, size_t index)
{
    const size_t batch = waves->convolution->layer.pass->batch;
    const size_t parts = divide_up(batch, waves->most_images);
    const struct range tiles = piece_of(waves->tile_total, index / parts, waves->most_tiles);
    const struct range images = piece_of(batch, index % parts, waves->most_images);
    return (struct wave){*waves,
                         tiles,
                         images,
                         range_length(tiles) * range_length(images),
                         .first = index == 0,
                         .last = index + 1 == waves_count(waves, batch)};
}

struct submatrix wave_ahead(const struct wave *wave, const struct value *value, float *data,
                            size_t piece, size_t pieces)
{
    const size_t batch = wave->of.convolution->layer.pass->batch, lines = value->plane / BLOCK;
    const size_t total = wave->of.tile_total * batch;
    const size_t done = (wave->tiles.first + wave->of.tiles_across * 5 / 4) * batch +
                        wave->images.first * range_length(wave->tiles);
    const size_t first = min_size(lines * done / total, lines);
    const size_t end = min_size(lines * (done + wave->rows) / total, lines);
    const struct range rows = share_of(end - first, piece, pieces);
    return (struct submatrix){data + (first + rows.first) * BLOCK, range_length(rows),
                              value->channels, value->plane};
}

/* One tile of a wave, in one block. */
struct tile {
    const struct wave *wave;
    const struct convolution *convolution;
    const struct kernels *kernels;
    size_t side, block, row, column;
    size_t count; /* Floats in a slab of the wave's images. */
    float *points[MAX_POINTS], *slabs[MAX_POINTS];
};

static void find_tile(struct tile *tile, const struct wave *wave, size_t block, size_t index,
                      float *points)
{
    tile->wave = wave;
    tile->convolution = wave->of.convolution;
    tile->kernels = tile->convolution->layer.pass->kernels;
    tile->side = wave->of.side;
    tile->block = block;
    tile->row = index / wave->of.tiles_across;
    tile->column = index % wave->of.tiles_across;
    tile->count = range_length(wave->images) * BLOCK;
    spread(tile->points, wave->of.points, points + (index - wave->tiles.first) * tile->count,
           wave->of.slab);
}

static size_t slab_at(const struct tile *tile, const struct value *value, size_t row, size_t column)
{
    return value_offset(value, tile->block, row * value->width + column) +
           tile->wave->images.first * BLOCK;
}

/* Between the tile's points and its slabs, which are of this value. */
static void transform(const struct tile *tile, transform_kernel *kernel, float **to, float **from,
                      const struct value *value)
{
    const float *bias = value == tile->convolution->layer.output
                            ? convolution_bias(tile->convolution, tile->block)
                            : NULL;
    kernel(to, (const float *const *)from,
           (struct slab_part){tile->count / BLOCK, value->channels - tile->block * BLOCK,
                              bias ? bias : tile->convolution->layer.pass->zeros});
}

/* Points at the slabs of the `side` x `side` square that starts `margin` above and to the left of
 * the tile. Those beyond the image point at `outside`. */
static inline void point_at_square(struct tile *tile, size_t side, size_t margin,
                                   const struct value *value, float *data, const float *outside)
{
    const struct value shape = *value;
    const size_t top = tile->row * tile->side - margin, left = tile->column * tile->side - margin;
    size_t start = slab_at(tile, value, top, left); /* Negative ones wrap to huge, and back. */
    for (size_t i = 0; i < side; i++, start += shape.width * shape.slab)
        for (size_t j = 0; j < side; j++)
            tile->slabs[i * side + j] = top + i < shape.height && left + j < shape.width
                                            ? data + (start + j * shape.slab)
                                            : (float *)outside;
}

/* Points at the tile's outputs, or at room for them if they are to be pooled. */
static void point_at_outputs(struct tile *tile, float *data, float *spare, const float *outside)
{
    const struct value *y = tile->convolution->layer.output;
    if (tile->convolution->pooled)
        spread(tile->slabs, tile->side * tile->side, spare, tile->count + BLOCK);
    else
        point_at_square(tile, tile->side, 0, y, data, outside);
}

/* Finds one of the pooled positions of a tile and its four slabs. False if it is cut off. */
static bool find_quarter(const struct tile *tile, size_t quarter, float *square[4], size_t *at)
{
    const struct value *y = tile->convolution->layer.output;
    const size_t half = tile->side / 2, row = tile->row * half + quarter / half,
                 column = tile->column * half + quarter % half;
    for (size_t corner = 0; corner < 4; corner++)
        square[corner] = tile->slabs[(quarter / half * 2 + corner / 2) * tile->side +
                                     quarter % half * 2 + corner % 2];
    *at = slab_at(tile, y, row, column);
    return row < y->height && column < y->width;
}

static void pool(const struct tile *tile)
{
    const struct layer *layer = &tile->convolution->layer;
    for (size_t quarter = 0, at; quarter < tile->side * tile->side / 4; quarter++) {
        float *square[4];
        if (find_quarter(tile, quarter, square, &at))
            tile->kernels->window->maximum(layer->output->data + at, (uint8_t *)layer->saved + at,
                                           (const float *const *)square, 4,
                                           tile->convolution->floor, tile->count);
    }
}

static void unpool(const struct tile *tile)
{
    const struct layer *layer = &tile->convolution->layer;
    for (size_t quarter = 0, at; quarter < tile->side * tile->side / 4; quarter++) {
        float *square[4];
        const bool inside = find_quarter(tile, quarter, square, &at);
        for (int corner = 0; corner < 4; corner++) {
            if (inside)
                tile->kernels->window->max_pool_backward(
                    square[corner], layer->output->gradient + at, (uint8_t *)layer->saved + at,
                    corner, false, tile->count);
            else
                memset(square[corner], 0, tile->count * sizeof(float));
        }
    }
}

void wave_read_input(const struct wave *wave, size_t block, float *points)
{
    const struct layer *layer = &wave->of.convolution->layer;
    struct tile tile;
    for (size_t index = wave->tiles.first; index < wave->tiles.end; index++) {
        find_tile(&tile, wave, block, index, points);
        point_at_square(&tile, tile.convolution->patch, tile.convolution->window.padding,
                        layer->input, layer->input->data, layer->pass->zeros);
        transform(&tile, wave->of.transforms->input, tile.points, tile.slabs, layer->input);
    }
}

void wave_write_output(const struct wave *wave, size_t block, float *points, float *spare)
{
    struct tile tile;
    for (size_t index = wave->tiles.first; index < wave->tiles.end; index++) {
        find_tile(&tile, wave, block, index, points);
        point_at_outputs(&tile, tile.convolution->layer.output->data, spare, spare);
        transform(&tile, wave->of.transforms->output, tile.slabs, tile.points,
                  tile.convolution->layer.output);
        if (tile.convolution->pooled)
            pool(&tile);
    }
}

void wave_read_output_gradient(const struct wave *wave, size_t block, float *points, float *spare,
                               bool for_bias_too)
{
    const struct layer *layer = &wave->of.convolution->layer;
    const struct parameter *bias = for_bias_too ? wave->of.convolution->bias : NULL;
    if (bias && wave->first)
        memset(bias->gradient + block * BLOCK, 0, BLOCK * sizeof(float));
    struct tile tile;
    for (size_t index = wave->tiles.first; index < wave->tiles.end; index++) {
        find_tile(&tile, wave, block, index, points);
        point_at_outputs(&tile, layer->output->gradient, spare, layer->pass->zeros);
        if (tile.convolution->pooled)
            unpool(&tile);
        transform(&tile, wave->of.transforms->output_gradient, tile.points, tile.slabs,
                  layer->output);
        for (size_t i = 0; bias && i < tile.side * tile.side; i++)
            tile.kernels->window->sum_rows(bias->gradient + block * BLOCK, tile.slabs[i],
                                           range_length(wave->images));
    }
}

/* Patches overlap, so each adds to the gradient; the first to reach a slab clears it. */
void wave_add_input_gradient(const struct wave *wave, size_t block, float *points, float *spare)
{
    const struct layer *layer = &wave->of.convolution->layer;
    const size_t patch = wave->of.convolution->patch;
    struct tile tile;
    for (size_t index = wave->tiles.first; index < wave->tiles.end; index++) {
        find_tile(&tile, wave, block, index, points);
        point_at_square(&tile, patch, tile.convolution->window.padding, layer->input,
                        layer->input->gradient, spare);
        for (size_t i = tile.row ? patch - tile.side : 0; i < patch && !layer->add_to_input; i++)
            for (size_t j = tile.column ? patch - tile.side : 0; j < patch; j++)
                if (tile.slabs[i * patch + j] != spare)
                    memset(tile.slabs[i * patch + j], 0, tile.count * sizeof(float));
        transform(&tile, wave->of.transforms->input_gradient, tile.slabs, tile.points,
                  layer->input);
    }
}
