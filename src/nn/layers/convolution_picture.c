/* The convolution that reads the pictures. Three channels are too shallow for a product per tap,
 * so each position's whole patch is gathered into one matrix, [channel and tap][picture]. Its last
 * row is all ones, which makes the bias's gradient the last row of the weights'. */
#include <string.h>

#include "nn/layers/convolution.h"

/* The weight gradient is summed in this many parts, however many threads there are. */
enum { MOST_PARTS = 16 };

static size_t patch_rows(const struct convolution *convolution)
{
    return convolution->weight->inputs + 1;
}

static size_t part_count(const struct convolution *convolution)
{
    return min_size(MOST_PARTS, value_positions(convolution->layer.output));
}

static size_t part_size(const struct convolution *convolution)
{
    return value_blocks(convolution->layer.output) * patch_rows(convolution) * BLOCK;
}

/* A thread's scratch holds the four corners of a pooled square, then a patch. */
static size_t corner_size(const struct convolution *convolution)
{
    return value_blocks(convolution->layer.output) * convolution->layer.output->slab;
}

static size_t corners_of(const struct convolution *convolution)
{
    return convolution->pooled ? 4 : 1;
}

static void gather_patch(const struct convolution *convolution, float *patch, size_t position,
                         size_t corner)
{
    const struct layer *layer = &convolution->layer;
    const size_t rows = patch_rows(convolution);
    const uint32_t *indices =
        convolution->patch_rows + (position * corners_of(convolution) + corner) * rows;
    for (size_t block = 0; block * BLOCK < layer->pass->batch; block++)
        layer->pass->kernels->layout->gather(patch + block * rows * BLOCK,
                                             layer->input->data + block * layer->input->plane,
                                             indices, rows);
}

static void forward_task(void *context, size_t row, size_t thread)
{
    const struct convolution *convolution = context;
    const struct layer *layer = &convolution->layer;
    const struct value *y = layer->output;
    const size_t size = corner_size(convolution);
    float *corners = layer_scratch(layer, thread), *patch = corners + 4 * size;
    struct product product = {
        .rows = layer->pass->batch,
        .columns = y->channels,
        .depth = convolution->weight->inputs,
        .a_stride = patch_rows(convolution) * BLOCK,
        .a_transposed = true,
        .b_stride = convolution->weight->inputs * BLOCK,
        .c_stride = convolution->pooled ? y->slab : y->plane,
        .bias = convolution_bias(convolution, 0),
    };

    for (size_t position = row * y->width; position < (row + 1) * y->width; position++) {
        for (size_t corner = 0; corner < corners_of(convolution); corner++) {
            gather_patch(convolution, patch, position, corner);
            product.c =
                convolution->pooled ? corners + corner * size : y->data + position * y->slab;
            pass_multiply_one(layer->pass, product, patch, convolution->weight->values);
        }
        for (size_t block = 0; convolution->pooled && block < value_blocks(y); block++) {
            const float *first = corners + block * y->slab;
            convolution_pool(
                convolution, block, position,
                (const float *[]){first, first + size, first + 2 * size, first + 3 * size});
        }
    }
}

static void forward(struct layer *layer)
{
    layer_run(layer, layer->output->height, forward_task);
}

static void part_task(void *context, size_t part, size_t thread)
{
    const struct convolution *convolution = context;
    const struct layer *layer = &convolution->layer;
    const struct value *y = layer->output;
    const size_t size = corner_size(convolution), rows = patch_rows(convolution);
    const size_t positions = value_positions(y), parts = part_count(convolution);
    float *corners = layer_scratch(layer, thread), *patch = corners + 4 * size;
    struct product product = {
        .rows = rows,
        .columns = y->channels,
        .depth = layer->pass->batch,
        .a_stride = rows * BLOCK,
        .b_stride = convolution->pooled ? y->slab : y->plane,
        .c_stride = rows * BLOCK,
        .c = layer->pass->workspace + part * part_size(convolution),
    };

    for (size_t position = part * positions / parts; position < (part + 1) * positions / parts;
         position++) {
        for (size_t block = 0; convolution->pooled && block < value_blocks(y); block++) {
            float *first = corners + block * y->slab;
            convolution_unpool(
                convolution, block, position,
                (float *[]){first, first + size, first + 2 * size, first + 3 * size});
        }
        for (size_t corner = 0; corner < corners_of(convolution); corner++) {
            gather_patch(convolution, patch, position, corner);
            pass_multiply_one(layer->pass, product, patch,
                              convolution->pooled ? corners + corner * size
                                                  : y->gradient + position * y->slab);
            product.add = true;
        }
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
    layer_run(layer, part_count((struct convolution *)layer), part_task);
    layer_run(layer, value_blocks(layer->output), sum_parts_task);
}

static bool suits(const struct value *x, const struct convolution_options *options)
{
    (void)options;
    return x->is_input;
}

/* Lists the input's rows that make up the patch at one position, before pooling. */
static uint32_t *list_patch(const struct convolution *convolution, uint32_t *next, size_t row,
                            size_t column)
{
    const struct value *x = convolution->layer.input;
    const size_t zeros = x->channels * value_positions(x), ones = zeros + 1;
    for (size_t channel = 0; channel < x->channels; channel++) {
        for (size_t tap = 0; tap < convolution->window.height * convolution->window.width; tap++) {
            ptrdiff_t source = window_source(x, convolution->window, row, column, tap);
            *next++ =
                (uint32_t)(source < 0 ? zeros : channel * value_positions(x) + (size_t)source);
        }
    }
    *next++ = (uint32_t)ones;
    return next;
}

static bool prepare(struct network *network, struct convolution *convolution)
{
    struct layer *layer = &convolution->layer;
    const struct value *y = layer->output;
    const size_t rows = patch_rows(convolution), side = convolution->pooled ? 2 : 1;
    uint32_t *next = convolution->patch_rows = allocate(
        size_product(value_positions(y) * side * side, rows), sizeof *next, network->build_error);
    if (!next)
        return build_abandon(network);
    for (size_t position = 0; position < value_positions(y); position++)
        for (size_t corner = 0; corner < side * side; corner++)
            next = list_patch(convolution, next, position / y->width * side + corner / 2,
                              position % y->width * side + corner % 2);

    layer->needs.scratch = 4 * corner_size(convolution) + round_up(network->capacity, BLOCK) * rows;
    layer->needs.workspace = part_count(convolution) * part_size(convolution);
    return true;
}

const struct method picture_method = {
    .type = {forward, backward, convolution_release},
    .suits = suits,
    .prepare = prepare,
    .can_pool = true,
    .flat_weights = true,
};
