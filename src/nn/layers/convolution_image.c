/* The convolution that reads the images. Three channels are too shallow for a product per tap,
 * so each position's whole patch counts as one matrix, [channel and tap][image]. Its last row is
 * all ones, which makes the bias's gradient the last row of the weights'. */
#include <assert.h>
#include <string.h>

#include "nn/layers/convolution.h"

/* The weight gradient is summed in this many parts, however many threads there are. */
enum { MAX_PARTS = 16 };

/* Packed patches go into the weight gradient in runs of about this many. */
enum { RUN_ROWS = 256 };

static size_t patch_rows(const struct convolution *convolution)
{
    return convolution->weight->inputs + 1;
}

static size_t part_count(const struct convolution *convolution)
{
    return min_size(MAX_PARTS, value_positions(convolution->layer.output));
}

static size_t part_size(const struct convolution *convolution)
{
    return value_blocks(convolution->layer.output) * patch_rows(convolution) * BLOCK;
}

static size_t patch_floats(const struct convolution *convolution)
{
    return round_up(convolution->layer.pass->capacity, BLOCK) * patch_rows(convolution);
}

static float *gather_patch(const struct convolution *convolution, size_t position, size_t thread)
{
    const struct layer *layer = &convolution->layer;
    const size_t rows = patch_rows(convolution);
    float *patch = layer_scratch(layer, thread);
    for (size_t block = 0; block * BLOCK < layer->pass->batch; block++)
        layer->pass->kernels->layout->gather(patch + block * rows * BLOCK,
                                             layer->input->data + block * layer->input->plane,
                                             convolution->patch_offsets + position * rows, rows);
    return patch;
}

static struct pooled_window pooled_window_at(const struct convolution *convolution, size_t position,
                                             float *y, size_t taps)
{
    const struct layer *layer = &convolution->layer;
    return (struct pooled_window){
        .x = layer->input->data,
        .offsets = convolution->patch_offsets + position * patch_rows(convolution) * 4,
        .y = y + position * layer->output->slab,
        .choices = (uint8_t *)layer->saved + position * layer->output->slab,
        .images = layer->pass->batch,
        .channels = layer->output->channels,
        .taps = taps,
        .x_stride = layer->input->plane,
        .y_stride = layer->output->plane,
        .floor = convolution->floor,
    };
}

static void forward_pooled(const struct convolution *convolution, size_t position)
{
    struct pass *pass = convolution->layer.pass;
    const struct pooled_window window = pooled_window_at(
        convolution, position, convolution->layer.output->data, convolution->weight->inputs);
    pass_count(pass, 4 * window.images * window.channels * window.taps);
    pass->kernels->pooled->forward(&window, convolution->weight->values,
                                   convolution_bias(convolution, 0));
}

static void forward_plain(const struct convolution *convolution, size_t position, size_t thread)
{
    struct pass *pass = convolution->layer.pass;
    const struct value *y = convolution->layer.output;
    const size_t depth = convolution->weight->inputs, stride = patch_rows(convolution) * BLOCK;
    const struct submatrix c = {y->data + position * y->slab, pass->batch, y->channels, y->plane};
    const float *bias = convolution_bias(convolution, 0);
    float *patch = gather_patch(convolution, position, thread);
    if (!convolution->packed) {
        pass_multiply_one(
            pass,
            (struct product){c, depth, stride, depth * BLOCK, .bias = bias, .a_transposed = true},
            patch, convolution->weight->values);
        return;
    }
    float *a = patch + patch_floats(convolution);
    convolution->packed->pack_columns(a, &(struct submatrix){patch, depth, pass->batch, stride});
    convolution_multiply(convolution, &(struct packed_product){c, a, pass->workspace, depth, bias});
}

static void forward_task(void *context, size_t row, size_t thread)
{
    const struct convolution *convolution = context;
    const size_t width = convolution->layer.output->width;
    for (size_t position = row * width; position < (row + 1) * width; position++) {
        if (convolution->pooled)
            forward_pooled(convolution, position);
        else
            forward_plain(convolution, position, thread);
    }
}

static void forward(struct layer *layer)
{
    const struct convolution *convolution = (struct convolution *)layer;
    const struct parameter *weight = convolution->weight;
    if (convolution->packed)
        convolution->packed->pack_columns(
            layer->pass->workspace, &(struct submatrix){weight->values, weight->inputs,
                                                        weight->outputs, weight->inputs * BLOCK});
    layer_run(layer, layer->output->height, forward_task);
}

static void backward_pooled(const struct convolution *convolution, size_t position, float *sums)
{
    struct pass *pass = convolution->layer.pass;
    const struct pooled_window window = pooled_window_at(
        convolution, position, convolution->layer.output->gradient, patch_rows(convolution));
    pass_count(pass, window.images * window.channels * window.taps);
    pass->kernels->pooled->backward(&window, sums);
}

static void backward_plain(const struct convolution *convolution, size_t position, float *sums,
                           size_t thread)
{
    const struct value *y = convolution->layer.output;
    const size_t rows = patch_rows(convolution);
    const struct product product = {
        .c = {sums, rows, y->channels, rows * BLOCK},
        .depth = convolution->layer.pass->batch,
        .a_stride = rows * BLOCK,
        .b_stride = y->plane,
        .add = true,
    };
    pass_multiply_one(convolution->layer.pass, product, gather_patch(convolution, position, thread),
                      y->gradient + position * y->slab);
}

/* A thread's memory for a run, which follows that for one patch. */
struct run {
    size_t positions;         /* At most. */
    struct submatrix patches; /* [position and image][channel and tap] */
    size_t *offsets;          /* Of the same rows in the output. */
    float *a, *b;
    size_t scratch; /* The floats that all these take. */
};

static struct run run_for(const struct convolution *convolution, size_t thread)
{
    const struct layer *layer = &convolution->layer;
    const size_t capacity = layer->pass->capacity, columns = patch_rows(convolution);
    const size_t positions = max_size(RUN_ROWS / capacity, 1), rows = positions * capacity;
    struct arena arena = {layer_scratch(layer, thread), patch_floats(convolution)};
    struct run run = {positions, {.columns = columns, .stride = slab_stride(rows + BLOCK)}};
    run.patches.data = arena_take(&arena, divide_up(columns, BLOCK) * run.patches.stride);
    run.offsets = (size_t *)arena_take(&arena, rows * sizeof(size_t) / sizeof(float));
    run.a = arena_take(&arena, convolution->packed->size(columns, rows));
    run.b = arena_take(&arena, convolution->packed->size(layer->output->channels, rows));
    run.scratch = arena.used;
    return run;
}

/* Transposing writes whole blocks of rows; the next position overwrites those past the batch. */
static void append_patch(struct run *run, const struct convolution *convolution, size_t position,
                         size_t thread)
{
    const struct pass *pass = convolution->layer.pass;
    const struct submatrix to = run->patches;
    const struct submatrix patch = {gather_patch(convolution, position, thread), to.columns,
                                    pass->batch, to.columns * BLOCK};
    pass->kernels->layout->transpose(element_of(to, to.rows, 0), to.stride, patch);
    for (size_t image = 0; image < pass->batch; image++)
        run->offsets[run->patches.rows++] =
            position * convolution->layer.output->slab + image * BLOCK;
}

static void backward_packed(const struct convolution *convolution, struct range positions,
                            float *sums, size_t thread)
{
    const struct value *y = convolution->layer.output;
    const size_t columns = patch_rows(convolution);
    struct run run = run_for(convolution, thread);
    assert(run.offsets); /* The network has its memory by now. */
    for (size_t position = positions.first; position < positions.end; run.patches.rows = 0) {
        for (size_t i = 0; i < run.positions && position < positions.end; i++)
            append_patch(&run, convolution, position++, thread);
        const size_t rows = run.patches.rows,
                     ahead = min_size(run.positions, positions.end - position);
        convolution->packed->pack_columns(run.a, &run.patches);
        convolution->packed->pack_columns(
            run.b, &(struct submatrix){y->gradient, rows, y->channels, y->plane, run.offsets});
        convolution_multiply(
            convolution,
            &(struct packed_product){{sums, columns, y->channels, columns * BLOCK},
                                     run.a,
                                     run.b,
                                     rows,
                                     .add = true,
                                     .next = {y->gradient + position * y->slab,
                                              ahead * y->slab / BLOCK, y->channels, y->plane}});
    }
}

static void part_task(void *context, size_t part, size_t thread)
{
    const struct convolution *convolution = context;
    const struct range positions =
        share_of(value_positions(convolution->layer.output), part, part_count(convolution));
    float *sums = convolution->layer.pass->workspace + part * part_size(convolution);
    memset(sums, 0, part_size(convolution) * sizeof *sums);
    if (convolution->packed) {
        backward_packed(convolution, positions, sums, thread);
        return;
    }
    for (size_t position = positions.first; position < positions.end; position++) {
        if (convolution->pooled)
            backward_pooled(convolution, position, sums);
        else
            backward_plain(convolution, position, sums, thread);
    }
}

static void sum_parts_task(void *context, size_t block, size_t thread)
{
    (void)thread;
    const struct convolution *convolution = context;
    const struct pass *pass = convolution->layer.pass;
    const size_t panel = convolution->weight->inputs * BLOCK;
    for (size_t part = 0; part < part_count(convolution); part++) {
        const float *from =
            pass->workspace + part * part_size(convolution) + block * (panel + BLOCK);
        pass->kernels->window->scale(convolution->weight->gradient + block * panel, from, 1,
                                     part > 0, panel);
        if (convolution->bias)
            pass->kernels->window->scale(convolution->bias->gradient + block * BLOCK, from + panel,
                                         1, part > 0, BLOCK);
    }
}

static void backward(struct layer *layer)
{
    if (layer->pass->by_example)
        return;
    layer_run(layer, part_count((struct convolution *)layer), part_task);
    layer_run(layer, value_blocks(layer->output), sum_parts_task);
}

/* The input's row that is row `index` of the patch at one position, before pooling. */
static size_t source_row(const struct convolution *convolution, size_t row, size_t column,
                         size_t index)
{
    const struct value *x = convolution->layer.input;
    const size_t zeros = x->channels * value_positions(x), ones = zeros + 1;
    const size_t taps = convolution->weight->flat_taps;
    if (index == convolution->weight->inputs)
        return ones;
    const ptrdiff_t source =
        window_reach(convolution->layer.node, row * convolution->width + column, index % taps)
            .input;
    return source < 0 ? zeros : index / taps * value_positions(x) + (size_t)source;
}

static bool prepare(struct network *network, struct convolution *convolution, struct error *err)
{
    struct layer *layer = &convolution->layer;
    const struct value *y = layer->output;
    const size_t rows = patch_rows(convolution), side = convolution->pooled ? 2 : 1;
    uint32_t *next = convolution->patch_offsets = weights_allocate(
        network->weights, size_product(value_positions(y) * side * side, rows), sizeof *next, err);
    if (!next)
        return false;
    for (size_t position = 0; position < value_positions(y); position++) {
        const size_t top = position / y->width * side, left = position % y->width * side;
        for (size_t index = 0; index < rows; index++)
            for (size_t corner = 0; corner < side * side; corner++)
                *next++ =
                    (uint32_t)(source_row(convolution, top + corner / 2, left + corner % 2, index) *
                               BLOCK);
    }
    layer->needs.scratch = patch_floats(convolution);
    layer->needs.workspace = part_count(convolution) * part_size(convolution);
    if (convolution->pooled) /* That has kernels of its own. */
        convolution->packed = NULL;
    if (convolution->packed) {
        const struct packed_kernels *packed = convolution->packed;
        layer->needs.scratch =
            max_size(layer->needs.scratch + packed->size(network->capacity, rows),
                     run_for(convolution, 0).scratch);
        layer->needs.workspace = max_size(layer->needs.workspace, packed->size(y->channels, rows));
    }
    return true;
}

const struct method image_method = {
    .type = {forward, backward},
    .prepare = prepare,
};
