/* Each image's own gradient of a convolution, or only its norm; see nn/clipping.h. */
#include <string.h>

#include "nn/layers/winograd_wave.h"

/* An image is gone through in runs of so many positions, or tiles, which stay in the cache. */
enum { RUN_POSITIONS = 256, RUN_TILES = 64, RUN_PATCHES = 64 };

/* A blocked matrix in a thread's scratch memory. */
static struct submatrix matrix_take(struct arena *arena, size_t rows, size_t columns)
{
    const size_t stride = slab_stride(round_up(rows, BLOCK));
    return (struct submatrix){arena_take(arena, size_product(divide_up(columns, BLOCK), stride)),
                              rows, columns, stride};
}

/* Copies one position of one image into a row. */
static void copy_row(struct submatrix to, size_t row, const struct value *value, const float *data,
                     size_t image, size_t position)
{
    for (size_t block = 0; block < value_blocks(value); block++)
        memcpy(element_of(to, row, block * BLOCK),
               data + value_offset(value, block, position) + image * BLOCK, BLOCK * sizeof *data);
}

/* The same for the output's gradient, as it was before any pooling. */
static void copy_gradient_row(struct submatrix to, size_t row,
                              const struct convolution *convolution, size_t image, size_t position)
{
    const struct layer *layer = &convolution->layer;
    const struct value *y = layer->output;
    if (!convolution->pooled) {
        copy_row(to, row, y, y->gradient, image, position);
        return;
    }
    const size_t down = position / convolution->width, across = position % convolution->width;
    const bool is_cut_off = down / 2 == y->height || across / 2 == y->width;
    for (size_t block = 0; block < value_blocks(y); block++) {
        const size_t at =
            value_offset(y, block, is_cut_off ? 0 : down / 2 * y->width + across / 2) +
            image * BLOCK;
        layer->pass->kernels->window->max_pool_backward(
            element_of(to, row, block * BLOCK), y->gradient + at, (uint8_t *)layer->saved + at,
            is_cut_off ? -1 : (int)(down % 2 * 2 + across % 2), false, BLOCK);
    }
}

static size_t unpooled_positions(const struct convolution *convolution)
{
    return convolution->height * convolution->width;
}

/* A task's memory: two matrices with a row for each position, and what a method needs besides. */
struct room {
    struct submatrix x, dy, turned, dy_turned, x_gram, dy_gram;
    struct waves waves;
    float *spare;
    struct arena arena;
};

/* gradient[x's columns][dy's columns] = (or +=) x transposed times dy, over so many rows. */
static void correlate(struct pass *pass, float *gradient, struct submatrix x, struct submatrix dy,
                      size_t rows, bool add)
{
    const struct submatrix c = {gradient, x.columns, dy.columns, x.columns * BLOCK};
    pass_multiply_one(
        pass, (struct product){c, rows, x.stride, dy.stride, .a_transposed = true, .add = add},
        x.data, dy.data);
}

/* Like those below, it only measures until the network has its memory. */
static struct room room_for_runs(const struct convolution *convolution, size_t thread)
{
    struct room room = {.arena = {layer_scratch(&convolution->layer, thread)}};
    room.x = matrix_take(&room.arena, RUN_POSITIONS, convolution->weight->inputs);
    room.dy = matrix_take(&room.arena, RUN_POSITIONS, convolution->weight->outputs);
    return room;
}

static void direct_task(void *context, size_t image, size_t thread)
{
    const struct convolution *convolution = context;
    const struct value *x = convolution->layer.input, *y = convolution->layer.output;
    const struct parameter *weight = convolution->weight;
    const struct room room = room_for_runs(convolution, thread);
    for (size_t tap = 0; tap < weight->taps; tap++) {
        const struct link_range all = links_in(&convolution->links.by_tap, tap);
        for (const struct link *link = all.first; link < all.end;) {
            const bool add = link > all.first;
            size_t rows = 0;
            for (; rows < RUN_POSITIONS && link < all.end; rows++, link++) {
                copy_row(room.x, rows, x, x->data, image, link->input);
                copy_row(room.dy, rows, y, y->gradient, image, link->output);
            }
            correlate(convolution->layer.pass,
                      parameter_example(weight, image) + tap * parameter_tap_size(weight), room.x,
                      room.dy, rows, add);
        }
    }
}

/* The matrices have a run for each image of a block. */
static struct room room_for_patches(const struct convolution *convolution, size_t thread)
{
    const size_t inputs = convolution->weight->inputs, rows = BLOCK * (RUN_PATCHES + 1);
    struct room room = {.arena = {layer_scratch(&convolution->layer, thread)}};
    room.x = matrix_take(&room.arena, rows, inputs);
    room.dy = matrix_take(&room.arena, rows, convolution->weight->outputs);
    room.turned = matrix_take(&room.arena, BLOCK, BLOCK);
    room.spare = arena_take(&room.arena, BLOCK * BLOCK);
    return room;
}

static struct submatrix run_of(struct submatrix all, size_t lane)
{
    all.data += lane * (RUN_PATCHES + 1) * BLOCK;
    return all;
}

/* The input has a block's images side by side, so their patches are turned into rows together. */
static void copy_patches(const struct room *room, size_t row, const struct convolution *convolution,
                         size_t block, size_t position)
{
    const struct layout_kernels *kernels = convolution->layer.pass->kernels->layout;
    const struct value *x = convolution->layer.input;
    const size_t inputs = convolution->weight->inputs;
    for (size_t column = 0; column < inputs; column += BLOCK) {
        const size_t count = min_size(BLOCK, inputs - column);
        kernels->gather(room->spare, x->data + block * x->plane,
                        convolution->patch_offsets + position * (inputs + 1) + column, count);
        kernels->transpose(room->turned.data, 0, (struct submatrix){room->spare, count, BLOCK});
        for (size_t lane = 0; lane < BLOCK; lane++)
            memcpy(element_of(run_of(room->x, lane), row, column), room->turned.data + lane * BLOCK,
                   BLOCK * sizeof(float));
    }
}

static void image_task(void *context, size_t block, size_t thread)
{
    const struct convolution *convolution = context;
    struct pass *pass = convolution->layer.pass;
    const struct value *y = convolution->layer.output;
    const struct room room = room_for_patches(convolution, thread);
    const size_t image = block * BLOCK, lanes = min_size(BLOCK, pass->batch - image);
    for (size_t first = 0; first < value_positions(y); first += RUN_PATCHES) {
        const size_t rows = min_size(RUN_PATCHES, value_positions(y) - first);
        for (size_t row = 0; row < rows; row++) {
            copy_patches(&room, row, convolution, block, first + row);
            for (size_t lane = 0; lane < lanes; lane++)
                copy_row(run_of(room.dy, lane), row, y, y->gradient, image + lane, first + row);
        }
        for (size_t lane = 0; lane < lanes; lane++)
            correlate(pass, parameter_example(convolution->weight, image + lane),
                      run_of(room.x, lane), run_of(room.dy, lane), rows, first > 0);
    }
}

/* A wave is of one image here, and `turned` holds the points of its gradient. */
static struct room room_for_waves(const struct convolution *convolution, size_t thread)
{
    const struct parameter *weight = convolution->weight;
    struct room room = {.waves = waves_plan(convolution, 1, RUN_TILES),
                        .arena = {layer_scratch(&convolution->layer, thread)}};
    const size_t stride = room.waves.stride, step = slab_stride(parameter_tap_size(weight) / BLOCK);
    room.x = (struct submatrix){arena_take(&room.arena, divide_up(weight->inputs, BLOCK) * stride),
                                .columns = weight->inputs, .stride = stride};
    room.dy =
        (struct submatrix){arena_take(&room.arena, divide_up(weight->outputs, BLOCK) * stride),
                           .columns = weight->outputs, .stride = stride};
    room.turned =
        (struct submatrix){arena_take(&room.arena, room.waves.points * step), .stride = step};
    room.spare = arena_take(&room.arena, waves_spare(&room.waves));
    return room;
}

/* An image has one line in each slab, a stride that the processor does not foresee. */
static void prefetch_share(const struct value *value, const float *data, size_t image, size_t point,
                           size_t points)
{
    const struct range positions = share_of(value_positions(value), point, points);
    for (size_t block = 0; block < value_blocks(value); block++)
        for (size_t position = positions.first; position < positions.end; position++)
            __builtin_prefetch(data + value_offset(value, block, position) + image * BLOCK, 0, 2);
}

static void winograd_task(void *context, size_t image, size_t thread)
{
    const struct convolution *convolution = context;
    const struct layer *layer = &convolution->layer;
    const struct room room = room_for_waves(convolution, thread);
    const size_t size = parameter_tap_size(convolution->weight), batch = layer->pass->batch;
    float *taps[MAX_TAPS], *points[MAX_POINTS];
    spread(taps, convolution->weight->taps, parameter_example(convolution->weight, image), size);
    spread(points, room.waves.points, room.turned.data, room.turned.stride);
    for (size_t index = image; index < waves_count(&room.waves, batch); index += batch) {
        const struct wave wave = waves_at(&room.waves, index);
        struct submatrix x = room.x, dy = room.dy;
        for (size_t block = 0; block < value_blocks(layer->input); block++)
            wave_read_input(&wave, block, x.data + block * x.stride);
        for (size_t block = 0; block < value_blocks(layer->output); block++)
            wave_read_output_gradient(&wave, block, dy.data + block * dy.stride, room.spare, false);
        for (size_t point = 0; point < wave.of.points;
             point++, x.data += wave.of.slab, dy.data += wave.of.slab) {
            if (index == image && image + 1 < batch) {
                prefetch_share(layer->input, layer->input->data, image + 1, point, wave.of.points);
                prefetch_share(layer->output, layer->output->gradient, image + 1, point,
                               wave.of.points);
            }
            correlate(layer->pass, room.turned.data + point * room.turned.stride, x, dy, wave.rows,
                      index > image);
        }
    }
    run_transform(room.waves.transforms->weight_gradient, taps, points, size / BLOCK);
}

/* Hands each image its row of a slab, as one block of one tap of its gradient. */
static void deal_out(const struct parameter *parameter, size_t at, const float *slab, size_t batch)
{
    for (size_t image = 0; image < batch; image++)
        memcpy(parameter_example(parameter, image) + at, slab + image * BLOCK,
               BLOCK * sizeof *slab);
}

static void depthwise_task(void *context, size_t block, size_t thread)
{
    const struct convolution *convolution = context;
    const struct pass *pass = convolution->layer.pass;
    const struct value *x = convolution->layer.input, *y = convolution->layer.output;
    const struct parameter *weight = convolution->weight;
    float *sums = layer_scratch(&convolution->layer, thread);
    for (size_t tap = 0; tap < weight->taps; tap++) {
        memset(sums, 0, pass->batch * BLOCK * sizeof *sums);
        FOR_EACH_LINK (link, links_in(&convolution->links.by_tap, tap))
            pass->kernels->window->multiply(sums, x->data + value_offset(x, block, link->input),
                                            y->gradient + value_offset(y, block, link->output),
                                            true, pass->batch * BLOCK);
        deal_out(weight, tap * parameter_tap_size(weight) + block * BLOCK, sums, pass->batch);
    }
}

static void bias_task(void *context, size_t block, size_t thread)
{
    const struct convolution *convolution = context;
    const struct pass *pass = convolution->layer.pass;
    const struct value *y = convolution->layer.output;
    float *sums = layer_scratch(&convolution->layer, thread);
    const size_t count = pass->batch * BLOCK;
    memset(sums, 0, count * sizeof *sums);
    for (size_t position = 0; position < value_positions(y); position++) {
        const size_t at = value_offset(y, block, position);
        const uint8_t *choices = (uint8_t *)convolution->layer.saved + at;
        if (!convolution->pooled || convolution->floor < 0)
            pass->kernels->window->scale(sums, y->gradient + at, 1, true, count);
        else /* A ReLU may have cut all four. */
            for (int corner = 0; corner < 4; corner++)
                pass->kernels->window->max_pool_backward(sums, y->gradient + at, choices, corner,
                                                         true, count);
    }
    deal_out(convolution->bias, block * BLOCK, sums, pass->batch);
}

static double product_at(const struct value *value, const float *data, size_t image, size_t other,
                         size_t position)
{
    double product = 0;
    for (size_t channel = 0; channel < value->channels; channel++)
        product += (double)data[value_index(value, image, channel, position)] *
                   data[value_index(value, other, channel, position)];
    return product;
}

/* A unit's squared norm is the sum of the products of all pairs of its images' gradients. With one
 * output each is an outer product, and so theirs is <x, x'> <dy, dy'>. */
static void linear_norm_task(void *context, size_t image, size_t thread)
{
    (void)thread;
    const struct convolution *convolution = context;
    const struct pass *pass = convolution->layer.pass;
    const struct value *x = convolution->layer.input, *y = convolution->layer.output;
    for (size_t other = pass->leaders[image]; other <= image; other++) {
        double inputs = 0;
        FOR_EACH_LINK (link, links_in(&convolution->links.by_output, 0))
            inputs += product_at(x, x->data, image, other, link->input);
        pass->squares[image] +=
            (other < image ? 2 : 1) * inputs * product_at(y, y->gradient, image, other, 0);
    }
}

static struct room room_for_grams(const struct convolution *convolution, size_t thread)
{
    const struct value *x = convolution->layer.input, *y = convolution->layer.output;
    const size_t inputs = value_positions(x), outputs = unpooled_positions(convolution);
    struct room room = {.arena = {layer_scratch(&convolution->layer, thread)}};
    room.x = matrix_take(&room.arena, inputs, x->channels);
    room.dy = matrix_take(&room.arena, outputs, y->channels);
    room.turned = matrix_take(&room.arena, x->channels, inputs);
    room.dy_turned = matrix_take(&room.arena, y->channels, outputs);
    room.x_gram = matrix_take(&room.arena, inputs, inputs);
    room.dy_gram = matrix_take(&room.arena, outputs, outputs);
    return room;
}

/* gram[p][q] = the product of row p and column q. The rows become the columns if they `lead`. */
static void make_gram(struct pass *pass, struct submatrix gram, struct submatrix rows,
                      struct submatrix turned, bool lead)
{
    if (lead)
        pass->kernels->layout->transpose(turned.data, turned.stride, rows);
    pass_multiply_one(pass, (struct product){gram, rows.columns, rows.stride, turned.stride},
                      rows.data, turned.data);
}

/* The product of two images' gradients of a tap is the sum, over all pairs of its links, of
 * <x, x'> <dy, dy'>. So all taps share the same two Gram matrices. */
static double pair_links(const struct convolution *convolution, const struct room *room,
                         bool is_symmetric)
{
    double product = 0;
    for (size_t tap = 0; tap < convolution->weight->taps; tap++) {
        const struct link_range all = links_in(&convolution->links.by_tap, tap);
        FOR_EACH_LINK (link, all) {
            const float *inputs = element_of(room->x_gram, 0, link->input),
                        *outputs = element_of(room->dy_gram, 0, link->output);
            float sum = 0;
            for (const struct link *other = all.first; other < (is_symmetric ? link : all.end);
                 other++)
                sum += inputs[other->input * BLOCK] * outputs[other->output * BLOCK];
            product += is_symmetric
                           ? 2 * sum + inputs[link->input * BLOCK] * outputs[link->output * BLOCK]
                           : sum;
        }
    }
    return product;
}

static void gram_norm_task(void *context, size_t image, size_t thread)
{
    const struct convolution *convolution = context;
    struct pass *pass = convolution->layer.pass;
    const struct value *x = convolution->layer.input;
    const struct room room = room_for_grams(convolution, thread);
    for (size_t other = image + 1; other-- > pass->leaders[image];) {
        for (size_t position = 0; position < value_positions(x); position++)
            copy_row(room.x, position, x, x->data, other, position);
        for (size_t position = 0; position < room.dy.rows; position++)
            copy_gradient_row(room.dy, position, convolution, other, position);
        make_gram(pass, room.x_gram, room.x, room.turned, other == image);
        make_gram(pass, room.dy_gram, room.dy, room.dy_turned, other == image);
        pass->squares[image] +=
            (other < image ? 2 : 1) * pair_links(convolution, &room, other == image);
    }
}

static void save_task(void *context, size_t block, size_t thread)
{
    (void)thread;
    const struct layer *layer = context;
    const size_t at = block * layer->output->plane;
    memcpy(layer->replayed + at, layer->output->gradient + at,
           layer->output->plane * sizeof(float));
}

static void take_examples(struct layer *layer)
{
    const struct convolution *convolution = (struct convolution *)layer;
    const size_t blocks = value_blocks(layer->output);
    const size_t per_task = convolution->example_task == image_task ? BLOCK : 1;
    if (convolution->weight->trains)
        layer_run(layer,
                  convolution->example_task == depthwise_task
                      ? blocks
                      : divide_up(layer->pass->batch, per_task),
                  convolution->example_task);
    if (convolution->bias)
        layer_run(layer, blocks, bias_task);
    if (layer->is_replayed)
        layer_run(layer, blocks, save_task);
}

/* In multiplications. Pairing the links is not vectorised, and the replay has to be paid for too.
 */
static bool grams_are_cheaper(const struct convolution *convolution)
{
    const struct parameter *weight = convolution->weight;
    const double inputs = (double)value_positions(convolution->layer.input),
                 outputs = (double)unpooled_positions(convolution),
                 grams = inputs * inputs * (double)weight->inputs +
                         outputs * outputs * (double)(weight->outputs + BLOCK * weight->taps);
    return 2 * grams < outputs * (double)parameter_elements(weight);
}

bool convolution_plan_examples(struct network *network, struct convolution *convolution,
                               struct error *err)
{
    struct layer *layer = &convolution->layer;
    struct room room = {0};
    const bool may_replay = !convolution->weight->lender; /* A loan's norm is not its lender's. */
    if (layer->type == &depthwise_method.type) {
        convolution->example_task = depthwise_task;
    } else if (may_replay && unpooled_positions(convolution) == 1) {
        convolution->example_task = linear_norm_task;
        layer->is_replayed = true;
    } else if (layer->input->is_input) {
        convolution->example_task = image_task;
        room = room_for_patches(convolution, 0);
    } else if (may_replay && grams_are_cheaper(convolution)) {
        convolution->example_task = gram_norm_task;
        layer->is_replayed = true;
        room = room_for_grams(convolution, 0);
    } else if (layer->type == &winograd_method.type) {
        convolution->example_task = winograd_task;
        room = room_for_waves(convolution, 0);
    } else {
        convolution->example_task = direct_task;
        room = room_for_runs(convolution, 0);
    }
    layer->take_examples = take_examples;
    layer->needs.scratch =
        max_size(layer->needs.scratch, max_size(room.arena.used, layer->output->slab));
    if (!layer->is_replayed)
        return true;
    convolution->weight->is_replayed = true;
    return convolution->links.by_tap.items ||
           layer_link(network, layer->node, &convolution->links, err);
}
