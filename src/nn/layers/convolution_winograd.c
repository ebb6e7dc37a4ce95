/* 3x3 convolutions of stride 1 with a quarter of the multiplications: Winograd's F(4x4, 3x3).
 *
 * The output is cut into tiles of 4x4. A tile's 6x6 inputs and the weights are each transformed to
 * 36 *points*; one matrix product a point, transformed back, gives the tile. The backward pass
 * runs the same steps in reverse. It transforms the input again, which is quicker than writing its
 * points out to memory and fetching them back.
 *
 * Tiles go through in *waves*, with their images stacked as the rows of one matrix, so that a
 * small batch still has enough rows and a wave's points stay in the cache. For the same reason each
 * task makes its own points, even if another makes them too: passing them between cores costs more.
 */
#include <string.h>

#include "nn/layers/convolution.h"

enum { TILE = 4, PATCH = 6, POINTS = PATCH * PATCH, TAPS = 9, WAVE_ROWS = 64 };

struct wave {
    const struct convolution *convolution;
    struct pass *pass;
    const struct value *x, *y;
    size_t tiles_across, tile_total, most_tiles;
    size_t slab;          /* Floats in one block of one point, for a full wave. */
    size_t weight_stride; /* Floats from one point of the weights to the next. */
    size_t first_tile, tiles;

    /* In the workspace, where tasks write to different parts. */
    float *weights;          /* [point] of a blocked matrix; transposed in the backward pass. */
    float *weight_gradients; /* [point] of a blocked [inputs][outputs] */

    /* In the thread's scratch. */
    float *inputs;           /* [input block][point][row][BLOCK] */
    float *output_gradients; /* [output block][point][row][BLOCK] */
    float *spare;            /* For one step at a time. */
};

static struct wave measure(const struct convolution *convolution)
{
    const struct layer *layer = &convolution->layer;
    struct wave wave = {.convolution = convolution,
                        .pass = layer->pass,
                        .x = layer->input,
                        .y = layer->output,
                        .tiles_across = divide_up(convolution->width, TILE)};
    size_t capacity = wave.x->slab / BLOCK;
    wave.tile_total = wave.tiles_across * divide_up(convolution->height, TILE);
    wave.most_tiles = min_size(max_size((WAVE_ROWS + 4) / capacity, 1), wave.tile_total);
    wave.slab = slab_stride(wave.most_tiles * capacity);
    wave.weight_stride = slab_stride(value_blocks(wave.x) * value_blocks(wave.y) * BLOCK);
    return wave;
}

static size_t wave_count(const struct convolution *convolution)
{
    const struct wave wave = measure(convolution);
    return divide_up(wave.tile_total, wave.most_tiles);
}

static size_t block_stride(const struct wave *wave)
{
    return POINTS * wave->slab + BLOCK;
}

static struct wave wave_at(const struct convolution *convolution, size_t index, size_t thread)
{
    struct wave wave = measure(convolution);
    wave.first_tile = index * wave.most_tiles;
    wave.tiles = min_size(wave.most_tiles, wave.tile_total - wave.first_tile);
    wave.weights = wave.pass->workspace;
    wave.weight_gradients = wave.weights + POINTS * wave.weight_stride;
    wave.inputs = layer_scratch(&convolution->layer, thread);
    wave.output_gradients = wave.inputs + value_blocks(wave.x) * block_stride(&wave);
    wave.spare = wave.output_gradients + value_blocks(wave.y) * block_stride(&wave);
    return wave;
}

/* Of groups of channels. */
struct range {
    size_t first, end;
};

static struct range share_of(const struct value *value, const struct pass *pass, size_t share,
                             size_t shares)
{
    const size_t groups = group_count(pass, value->channels);
    return (struct range){share * groups / shares, (share + 1) * groups / shares};
}

static void spread(float **pointers, size_t count, float *first, size_t stride)
{
    for (size_t i = 0; i < count; i++)
        pointers[i] = first + i * stride;
}

static void run_transform(transform_kernel *kernel, float **to, float **from, size_t count)
{
    kernel(to, (const float *const *)from, count);
}

/* Points at the slabs of a tile's `side` x `side` square that starts `margin` above and to the
 * left of it. Those beyond the image point at `outside`. */
static void point_at_square(const struct wave *wave, float **pointers, size_t tile, size_t side,
                            size_t margin, const struct value *value, float *plane, float *outside)
{
    size_t top = (wave->first_tile + tile) / wave->tiles_across * TILE - margin;
    size_t left = (wave->first_tile + tile) % wave->tiles_across * TILE - margin;
    for (size_t i = 0; i < side * side; i++) {
        size_t row = top + i / side, column = left + i % side; /* Negative ones wrap to huge. */
        bool inside = row < value->height && column < value->width;
        pointers[i] = inside ? plane + (row * value->width + column) * value->slab : outside;
    }
}

/* Finds one of the four pooled positions of a tile and its four slabs. False if it is cut off. */
static bool find_quarter(const struct wave *wave, size_t tile, size_t quarter, float **slabs,
                         float *square[4], size_t *position)
{
    size_t row = (wave->first_tile + tile) / wave->tiles_across * 2 + quarter / 2;
    size_t column = (wave->first_tile + tile) % wave->tiles_across * 2 + quarter % 2;
    for (size_t corner = 0; corner < 4; corner++)
        square[corner] =
            slabs[(quarter / 2 * 2 + corner / 2) * TILE + quarter % 2 * 2 + corner % 2];
    *position = row * wave->y->width + column;
    return row < wave->y->height && column < wave->y->width;
}

static void pool_square(const struct wave *wave, size_t at, float *const square[4])
{
    wave->pass->kernels->window->maximum(
        wave->y->data + at, (uint8_t *)wave->convolution->layer.saved + at,
        (const float *const *)square, 4, wave->convolution->floor, wave->pass->batch * BLOCK);
}

static void unpool_square(const struct wave *wave, size_t at, float *const square[4])
{
    for (int corner = 0; corner < 4; corner++)
        wave->pass->kernels->window->max_pool_backward(
            square[corner], wave->y->gradient + at, (uint8_t *)wave->convolution->layer.saved + at,
            corner, false, wave->pass->batch * BLOCK);
}

static void transform_weights_task(void *context, size_t block, size_t thread)
{
    const struct wave wave = wave_at(context, 0, thread);
    const struct parameter *weight = wave.convolution->weight;
    size_t panel = weight->inputs * BLOCK;
    float *taps[TAPS], *points[POINTS];
    spread(taps, TAPS, weight->values + block * panel, parameter_tap_size(weight));
    spread(points, POINTS, wave.weights + block * panel, wave.weight_stride);
    run_transform(wave.pass->kernels->winograd->weight, points, taps, panel);
}

static void transform_input(const struct wave *wave)
{
    const size_t count = wave->pass->batch * BLOCK;
    float *slabs[POINTS], *points[POINTS];
    for (size_t block = 0; block < value_blocks(wave->x); block++) {
        for (size_t tile = 0; tile < wave->tiles; tile++) {
            point_at_square(wave, slabs, tile, PATCH, wave->convolution->window.padding, wave->x,
                            wave->x->data + block * wave->x->plane, (float *)wave->pass->zeros);
            spread(points, POINTS, wave->inputs + block * block_stride(wave) + tile * count,
                   wave->slab);
            run_transform(wave->pass->kernels->winograd->input, points, slabs, count);
        }
    }
}

/* `spare` has room for a tile's sixteen slabs. */
static void write_tile(const struct wave *wave, size_t block, size_t tile, float *products,
                       float *spare)
{
    const struct value *y = wave->y;
    size_t count = wave->pass->batch * BLOCK, position;
    float *slabs[TILE * TILE], *points[POINTS], *square[4];
    if (wave->convolution->pooled)
        spread(slabs, COUNT_OF(slabs), spare, y->slab);
    else
        point_at_square(wave, slabs, tile, TILE, 0, y, y->data + block * y->plane, spare);
    spread(points, POINTS, products + tile * count, wave->slab);
    wave->pass->kernels->winograd->output(slabs, (const float *const *)points,
                                          convolution_bias(wave->convolution, block), count);
    for (size_t quarter = 0; wave->convolution->pooled && quarter < 4; quarter++)
        if (find_quarter(wave, tile, quarter, slabs, square, &position))
            pool_square(wave, value_offset(y, block, position), square);
}

typedef void tile_writer(const struct wave *wave, size_t block, size_t tile, float *products,
                         float *spare);

/* Multiplies each point by the weights for one group of channels, and hands over the tiles. The
 * weights' panels are `panel` floats apart. */
static void convolve_points(const struct wave *wave, const float *points, size_t depth,
                            size_t panel, struct group group, tile_writer *write)
{
    const size_t stride = block_stride(wave);
    float *products = wave->spare;
    for (size_t point = 0; point < POINTS; point++) {
        struct product product = {
            .rows = wave->tiles * wave->pass->batch,
            .columns = group.columns,
            .depth = depth,
            .a_stride = stride,
            .b_stride = panel,
            .c_stride = stride,
            .c = products + point * wave->slab,
            .ahead = wave->weight_stride,
        };
        pass_multiply_one(wave->pass, product, points + point * wave->slab,
                          wave->weights + point * wave->weight_stride + group.first_block * panel);
    }
    for (size_t i = 0; i < group.blocks; i++)
        for (size_t tile = 0; tile < wave->tiles; tile++)
            write(wave, group.first_block + i, tile, products + i * stride,
                  products + group.blocks * stride);
}

/* A wave's channels are shared out only if there are too few waves to go round. */
static size_t forward_shares(const struct convolution *convolution)
{
    const struct layer *layer = &convolution->layer;
    return min_size(divide_up(pool_threads(layer->pass->pool), wave_count(convolution)),
                    group_count(layer->pass, layer->output->channels));
}

static void forward_task(void *context, size_t task, size_t thread)
{
    const size_t shares = forward_shares(context);
    const struct wave wave = wave_at(context, task / shares, thread);
    const struct range outputs = share_of(wave.y, wave.pass, task % shares, shares);
    transform_input(&wave);
    for (size_t index = outputs.first; index < outputs.end; index++)
        convolve_points(&wave, wave.inputs, wave.x->channels, wave.x->channels * BLOCK,
                        group_at(wave.pass, wave.y->channels, index), write_tile);
}

static void forward(struct layer *layer)
{
    const struct convolution *convolution = (struct convolution *)layer;
    layer_run(layer, value_blocks(layer->output), transform_weights_task);
    layer_run(layer, wave_count(convolution) * forward_shares(convolution), forward_task);
}

static void transform_transposed_weights(const struct wave *wave, struct group inputs)
{
    const size_t panel = round_up(wave->y->channels, BLOCK) * BLOCK;
    float *taps[TAPS], *points[POINTS];
    spread(taps, TAPS, wave->spare, convolution_transposed_panel(wave->convolution));
    for (size_t block = inputs.first_block; block < inputs.first_block + inputs.blocks; block++) {
        for (size_t tap = 0; tap < TAPS; tap++)
            convolution_transpose_tap(wave->convolution, taps[tap], tap,
                                      (struct group){block, 1, BLOCK});
        spread(points, POINTS, wave->weights + block * panel, wave->weight_stride);
        run_transform(wave->pass->kernels->winograd->weight, points, taps, panel);
    }
}

static void read_tile_gradient(const struct wave *wave, size_t block, size_t tile, bool for_bias)
{
    const struct value *y = wave->y;
    size_t count = wave->pass->batch * BLOCK, position;
    float *slabs[TILE * TILE], *points[POINTS], *square[4];
    if (wave->convolution->pooled)
        spread(slabs, COUNT_OF(slabs), wave->spare, y->slab);
    else
        point_at_square(wave, slabs, tile, TILE, 0, y, y->gradient + block * y->plane,
                        (float *)wave->pass->zeros);
    for (size_t quarter = 0; wave->convolution->pooled && quarter < 4; quarter++) {
        if (find_quarter(wave, tile, quarter, slabs, square, &position))
            unpool_square(wave, value_offset(y, block, position), square);
        else
            for (size_t corner = 0; corner < 4; corner++)
                memset(square[corner], 0, count * sizeof(float));
    }
    spread(points, POINTS, wave->output_gradients + block * block_stride(wave) + tile * count,
           wave->slab);
    run_transform(wave->pass->kernels->winograd->output_gradient, points, slabs, count);

    const struct parameter *bias = for_bias ? wave->convolution->bias : NULL;
    if (bias && wave->first_tile + tile == 0)
        memset(bias->gradient + block * BLOCK, 0, BLOCK * sizeof(float));
    for (size_t i = 0; bias && i < COUNT_OF(slabs); i++)
        wave->pass->kernels->window->sum_rows(bias->gradient + block * BLOCK, slabs[i],
                                              wave->pass->batch);
}

static void add_weight_gradient(const struct wave *wave, struct group group)
{
    const size_t panel = wave->x->channels * BLOCK, stride = block_stride(wave);
    const size_t rows = wave->tiles * wave->pass->batch;
    const float *gradients = wave->output_gradients + group.first_block * stride;
    for (size_t point = 0; point < POINTS; point++) {
        struct product product = {
            .rows = wave->x->channels,
            .columns = group.columns,
            .depth = rows,
            .a_stride = stride,
            .a_transposed = true,
            .b_stride = stride,
            .c_stride = panel,
            .c = wave->weight_gradients + point * wave->weight_stride + group.first_block * panel,
            .add = wave->first_tile > 0,
        };
        pass_multiply_one(wave->pass, product, wave->inputs + point * wave->slab,
                          gradients + point * wave->slab);
    }
    if (wave->first_tile + wave->tiles < wave->tile_total)
        return;

    const struct parameter *weight = wave->convolution->weight;
    float *taps[TAPS], *points[POINTS];
    spread(taps, TAPS, weight->gradient + group.first_block * panel, parameter_tap_size(weight));
    spread(points, POINTS, wave->weight_gradients + group.first_block * panel, wave->weight_stride);
    run_transform(wave->pass->kernels->winograd->weight_gradient, taps, points,
                  group.blocks * panel);
}

/* Patches overlap by two, so each adds to the gradient; the first to reach a slab clears it. */
static void add_tile_gradient(const struct wave *wave, size_t block, size_t tile, float *products,
                              float *spare)
{
    const struct layer *layer = &wave->convolution->layer;
    size_t count = wave->pass->batch * BLOCK, index = wave->first_tile + tile;
    size_t new_top = index < wave->tiles_across ? 0 : 2,
           new_left = index % wave->tiles_across ? 2 : 0;
    float *slabs[POINTS], *points[POINTS];
    point_at_square(wave, slabs, tile, PATCH, wave->convolution->window.padding, wave->x,
                    wave->x->gradient + block * wave->x->plane, spare);
    for (size_t i = 0; i < POINTS && !layer->add_to_input; i++)
        if (i / PATCH >= new_top && i % PATCH >= new_left && slabs[i] != spare)
            memset(slabs[i], 0, count * sizeof(float));
    spread(points, POINTS, products + tile * count, wave->slab);
    run_transform(wave->pass->kernels->winograd->input_gradient, slabs, points, count);
}

/* Takes some outputs' weight gradient, and some inputs' gradient, through every wave. */
static void differentiate(const struct convolution *convolution, struct range outputs,
                          struct range inputs, size_t thread)
{
    for (size_t number = 0; number < wave_count(convolution); number++) {
        const struct wave wave = wave_at(convolution, number, thread);
        if (outputs.first < outputs.end)
            transform_input(&wave);
        for (size_t index = 0; index < group_count(wave.pass, wave.y->channels); index++) {
            const struct group group = group_at(wave.pass, wave.y->channels, index);
            const bool ours = index >= outputs.first && index < outputs.end;
            for (size_t i = 0; (ours || inputs.first < inputs.end) && i < group.blocks * wave.tiles;
                 i++)
                read_tile_gradient(&wave, group.first_block + i / wave.tiles, i % wave.tiles, ours);
            if (ours)
                add_weight_gradient(&wave, group);
        }
        for (size_t index = inputs.first; index < inputs.end; index++) {
            const struct group group = group_at(wave.pass, wave.x->channels, index);
            if (number == 0)
                transform_transposed_weights(&wave, group);
            convolve_points(&wave, wave.output_gradients, wave.y->channels,
                            round_up(wave.y->channels, BLOCK) * BLOCK, group, add_tile_gradient);
        }
    }
}

/* The two gradients cost about the same, so each gets half of the threads. An odd thread out would
 * gain nothing, and a single one does both. */
static void backward_task(void *context, size_t task, size_t thread)
{
    const struct layer *layer = context;
    const size_t threads = pool_threads(layer->pass->pool);
    const bool both = layer->input->wants_gradient, apart = both && threads > 1;
    const size_t shares = apart ? threads / 2 : threads;
    struct range outputs = {0}, inputs = {0};
    if (task < shares)
        outputs = share_of(layer->output, layer->pass, task, shares);
    if (apart ? task >= shares && task < 2 * shares : both)
        inputs = share_of(layer->input, layer->pass, task % shares, shares);
    differentiate(context, outputs, inputs, thread);
}

static void backward(struct layer *layer)
{
    layer_run(layer, pool_threads(layer->pass->pool), backward_task);
}

static bool suits(const struct value *x, const struct convolution_options *options)
{
    const struct window window = options->window;
    return window.height == 3 && window.width == 3 && window.stride == 1 && window.padding <= 1 &&
           min_size(x->height, x->width) + 2 * window.padding >= PATCH;
}

static bool prepare(struct network *network, struct convolution *convolution)
{
    const struct wave wave = measure(convolution);
    const size_t stride = block_stride(&wave);
    const size_t spare = max_size(group_blocks(network->pass) * stride + wave.y->slab * TILE * TILE,
                                  TAPS * convolution_transposed_panel(convolution));
    convolution->layer.needs.workspace = 2 * (POINTS * wave.weight_stride);
    convolution->layer.needs.scratch =
        (value_blocks(wave.x) + value_blocks(wave.y)) * stride + spare;
    return true;
}

const struct method winograd_method = {
    .type = {forward, backward, convolution_release, .can_add_to_input = true},
    .suits = suits,
    .prepare = prepare,
    .can_pool = true,
};
