/* Winograd's convolutions of stride 1: 3x3 and 5x5, with a sixth to a third of the multiplications.
 *
 * A wave's inputs and the weights are each transformed to points; one matrix product a point,
 * transformed back, gives the wave's outputs. The backward pass runs the same steps in reverse. It
 * transforms the input again, which is quicker than writing its points out to memory and fetching
 * them back. For the same reason each task makes its own points, even if another makes them too:
 * passing them between cores costs more. */
#include "nn/layers/winograd_wave.h"

enum { WAVE_POINTS = 5120, UNPACKED_ROWS = 68 };

/* With one wave, the weight gradient is made for so many inputs at a time. */
enum { FEW_INPUTS = 32 };

/* One pass's sizes, and a thread's memory for it. */
struct room {
    const struct convolution *convolution;
    const struct packed_kernels *packed;
    struct pass *pass;
    const struct value *x, *y;
    struct waves waves;
    bool one_wave; /* Then a group's weights are used once, as they are made, in the cache. */

    float *inputs, *gradients, *products; /* A wave's points. */
    float *a, *b; /* Packed: every point of a, and of b as many as are needed. */
    float *weights, *weight_gradients;  /* [group][point] of a matrix. */
    size_t a_step, b_step, weight_step; /* From one point to the next. */
    float *spare;                       /* For one step at a time. */
    struct arena scratch, workspace;
};

/* Before the network has its memory, this only measures. */
static struct room room_for(const struct convolution *convolution, bool backward, size_t thread)
{
    const struct layer *layer = &convolution->layer;
    const struct packed_kernels *packed = convolution->packed;
    /* Without packing, a wave has at least a tile of every image. */
    const size_t capacity = layer->pass->capacity, points = convolution->patch * convolution->patch,
                 most_rows = min_size(WAVE_POINTS / points, PANEL_DEPTH),
                 images = packed ? divide_up(capacity, divide_up(capacity, most_rows)) : capacity,
                 tiles = packed ? most_rows / images : UNPACKED_ROWS / (capacity | 1);
    struct room room = {convolution,  packed,        layer->pass,
                        layer->input, layer->output, waves_plan(convolution, images, tiles)};
    room.one_wave = waves_count(&room.waves, capacity) == 1;
    const size_t width = room.pass->kernels->matrix->tile_columns, stride = room.waves.stride;
    const size_t rows = room.waves.most_tiles * room.waves.most_images;
    const size_t widest = round_up(max_size(room.x->channels, room.y->channels), BLOCK);
    room.scratch.start = layer_scratch(layer, thread);
    room.workspace.start = room.pass->workspace;

    if (packed) { /* Each kind of points is packed before the next is made. */
        room.inputs = room.gradients = room.products =
            arena_take(&room.scratch, max_size(widest, width) / BLOCK * stride);
        room.a_step = slab_stride(
            max_size(packed->size(rows, widest), packed->size(room.x->channels, rows)) / BLOCK);
        room.a = arena_take(&room.scratch, points * room.a_step);
        room.b_step = room.one_wave ? packed->size(width, rows) : 0;
        room.b = arena_take(&room.scratch, packed->size(width, rows) + points * room.b_step);
    } else {
        room.inputs = arena_take(&room.scratch, value_blocks(room.x) * stride);
        room.gradients = arena_take(&room.scratch, value_blocks(room.y) * stride);
        room.products = arena_take(&room.scratch, width / BLOCK * stride);
    }
    room.spare = arena_take(&room.scratch,
                            max_size(waves_spare(&room.waves),
                                     (convolution->weight->taps + points) * slab_stride(widest)));

    /* Packing pads a line by less than two blocks. */
    room.weight_step = slab_stride(width / BLOCK * (widest + 2 * BLOCK));
    const size_t group = points * room.weight_step;
    if (room.one_wave) {
        room.weights = room.weight_gradients = arena_take(&room.scratch, group);
    } else {
        const size_t groups =
            group_count(room.pass, backward ? room.x->channels : room.y->channels);
        room.weights = arena_take(&room.workspace, size_product(groups, group));
        room.weight_gradients = arena_take(
            &room.workspace, size_product(group_count(room.pass, room.y->channels), group));
    }
    return room;
}

/* The first point of a group's weights, or of their gradient. */
static float *points_of_group(const struct room *room, float *all, struct group group)
{
    const size_t index = room->one_wave ? 0 : group.first_block / group_blocks(room->pass);
    return all + index * room->waves.points * room->weight_step;
}

/* Transforms the taps of one block of columns, of `depth` rows, into their place in a group. */
static void transform_taps(const struct room *room, float **taps, size_t depth, struct group group,
                           size_t i)
{
    const struct packed_kernels *packed = room->packed;
    float *to = points_of_group(room, room->weights, group), *points[MAX_POINTS];
    if (!packed) {
        spread(points, room->waves.points, to + i * depth * BLOCK, room->weight_step);
        run_transform(room->waves.transforms->weight, points, taps, depth);
        return;
    }
    for (size_t first = 0; first < depth; first += PANEL_DEPTH) {
        const size_t rows = min_size(PANEL_DEPTH, depth - first);
        float *panel = to + packed->size(i * BLOCK, depth) + packed->size(BLOCK, first);
        spread(points, room->waves.points, room->spare, slab_stride(rows));
        run_transform(room->waves.transforms->weight, points, taps, rows);
        for (size_t point = 0; point < room->waves.points; point++)
            packed->pack_columns(panel + point * room->weight_step,
                                 &(struct submatrix){points[point], rows, BLOCK});
        for (size_t tap = 0; tap < room->convolution->weight->taps; tap++)
            taps[tap] += rows * BLOCK;
    }
}

static void transform_weights(const struct room *room, struct group outputs)
{
    const struct parameter *weight = room->convolution->weight;
    float *taps[MAX_TAPS];
    for (size_t i = 0; i < outputs.blocks; i++) {
        spread(taps, room->convolution->weight->taps,
               weight->values + (outputs.first_block + i) * weight->inputs * BLOCK,
               parameter_tap_size(weight));
        transform_taps(room, taps, weight->inputs, outputs, i);
    }
}

static void transform_transposed_weights(const struct room *room, struct group inputs)
{
    const size_t panel = convolution_transposed_panel(room->convolution);
    const size_t count = room->convolution->weight->taps;
    float *taps[MAX_TAPS];
    for (size_t i = 0; i < inputs.blocks; i++) {
        spread(taps, count, room->spare + room->waves.points * panel, panel);
        for (size_t tap = 0; tap < count; tap++)
            convolution_transpose_tap(room->convolution, taps[tap], tap,
                                      (struct group){inputs.first_block + i, 1, BLOCK});
        transform_taps(room, taps, room->y->channels, inputs, i);
    }
}

static struct submatrix matrix_at(const struct wave *wave, float *points, size_t point,
                                  size_t columns)
{
    return (struct submatrix){points + point * wave->of.slab, wave->rows, columns, wave->of.stride};
}

static void pack_points(const struct room *room, const struct wave *wave, float *points,
                        size_t channels)
{
    for (size_t point = 0; room->packed && point < room->waves.points; point++) {
        const struct submatrix matrix = matrix_at(wave, points, point, channels);
        room->packed->pack_rows(room->a + point * room->a_step, &matrix);
    }
}

/* What the product of one point and group of outputs fetches: x's and y's data take turns. */
static struct submatrix fetch_both(const struct room *room, const struct wave *wave, float *y_data,
                                   struct group outputs, size_t point)
{
    const size_t piece =
        outputs.first_block / group_blocks(room->pass) * room->waves.points + point;
    return wave_ahead(wave, point % 2 ? room->y : room->x, point % 2 ? y_data : room->x->data,
                      piece / 2,
                      group_count(room->pass, room->y->channels) * room->waves.points / 2);
}

/* products = one point of `points`, or of what was packed from them, times a group's weights. */
static void multiply_point(const struct room *room, const struct wave *wave, float *points,
                           size_t depth, struct group group, size_t point, struct submatrix next)
{
    const struct submatrix c = matrix_at(wave, room->products, point, group.columns);
    if (room->one_wave && room->packed) /* Then it is too large to stay in the cache. */
        next = (struct submatrix){room->a + (point + 1) * room->a_step,
                                  room->packed->size(wave->rows, depth) / BLOCK, BLOCK};
    const float *b = points_of_group(room, room->weights, group) + point * room->weight_step;
    if (room->packed)
        convolution_multiply(room->convolution,
                             &(struct packed_product){c, room->a + point * room->a_step, b, depth,
                                                      .ahead = room->weight_step, .next = next});
    else
        pass_multiply_one(
            room->pass,
            (struct product){c, depth, c.stride, depth * BLOCK, .ahead = room->weight_step},
            points + point * wave->of.slab, b);
}

static struct range share_of_groups(const struct room *room, const struct value *value,
                                    size_t share, size_t shares)
{
    return share_of(group_count(room->pass, value->channels), share, shares);
}

/* A wave's channels are shared out only if there are too few waves to go round. */
static size_t forward_shares(const struct room *room)
{
    return min_size(
        divide_up(pool_threads(room->pass->pool), waves_count(&room->waves, room->pass->batch)),
        group_count(room->pass, room->y->channels));
}

static void weights_task(void *context, size_t index, size_t thread)
{
    const struct room room = room_for(context, false, thread);
    transform_weights(&room, group_at(room.pass, room.y->channels, index));
}

static void forward_task(void *context, size_t task, size_t thread)
{
    const struct room room = room_for(context, false, thread);
    const size_t shares = forward_shares(&room), stride = room.waves.stride;
    const struct wave wave = waves_at(&room.waves, task / shares);
    const struct range outputs = share_of_groups(&room, room.y, task % shares, shares);
    for (size_t block = 0; block < value_blocks(room.x); block++)
        wave_read_input(&wave, block, room.inputs + block * stride);
    pack_points(&room, &wave, room.inputs, room.x->channels);
    for (size_t index = outputs.first; index < outputs.end; index++) {
        const struct group group = group_at(room.pass, room.y->channels, index);
        if (room.one_wave)
            transform_weights(&room, group);
        for (size_t point = 0; point < room.waves.points; point++)
            multiply_point(&room, &wave, room.inputs, room.x->channels, group, point,
                           fetch_both(&room, &wave, room.y->data, group, point));
        for (size_t i = 0; i < group.blocks; i++)
            wave_write_output(&wave, group.first_block + i, room.products + i * stride, room.spare);
    }
}

static void forward(struct layer *layer)
{
    const struct room room = room_for((struct convolution *)layer, false, 0);
    if (!room.one_wave)
        layer_run(layer, group_count(room.pass, room.y->channels), weights_task);
    layer_run(layer, waves_count(&room.waves, room.pass->batch) * forward_shares(&room),
              forward_task);
}

static void read_input_as_columns(const struct room *room, const struct wave *wave)
{
    const struct packed_kernels *packed = room->packed;
    for (size_t block = 0; block < value_blocks(room->x); block++) {
        wave_read_input(wave, block, room->inputs + (packed ? 0 : block * wave->of.stride));
        for (size_t point = 0; packed && point < room->waves.points; point++) {
            const struct submatrix matrix = matrix_at(wave, room->inputs, point, BLOCK);
            packed->pack_columns(
                room->a + point * room->a_step + packed->size(block * BLOCK, wave->rows), &matrix);
        }
    }
}

/* c = (or +=) one point of some inputs, transposed, times that of some outputs' gradient. */
static void correlate_point(const struct room *room, const struct wave *wave, struct submatrix c,
                            size_t first_input, struct group outputs, size_t point)
{
    const size_t stride = wave->of.stride;
    const struct submatrix dy =
        matrix_at(wave, room->gradients + outputs.first_block * stride, point, outputs.columns);
    if (!room->packed) {
        pass_multiply_one(room->pass,
                          (struct product){c, wave->rows, stride, stride, .a_transposed = true,
                                           .add = !wave->first},
                          room->inputs + first_input / BLOCK * stride + point * wave->of.slab,
                          dy.data);
        return;
    }
    float *b = room->b + point * room->b_step;
    if (first_input == 0)
        room->packed->pack_columns(b, &dy);
    convolution_multiply(
        room->convolution,
        &(struct packed_product){
            c, room->a + point * room->a_step + room->packed->size(first_input, wave->rows), b,
            wave->rows, .add = !wave->first,
            .next = fetch_both(room, wave, room->y->gradient, outputs, point)});
}

static void add_weight_gradient(const struct room *room, const struct wave *wave,
                                struct group outputs)
{
    const struct parameter *weight = room->convolution->weight;
    const size_t most = room->one_wave ? FEW_INPUTS : weight->inputs;
    const size_t step = slab_stride(outputs.blocks * min_size(most, weight->inputs));
    float *sums = points_of_group(room, room->weight_gradients, outputs);
    for (size_t first = 0; first < weight->inputs; first += most) {
        const size_t inputs = min_size(most, weight->inputs - first), panel = inputs * BLOCK;
        for (size_t point = 0; point < room->waves.points; point++)
            correlate_point(room, wave,
                            (struct submatrix){sums + point * step, inputs, outputs.columns, panel},
                            first, outputs, point);
        for (size_t i = 0; wave->last && i < outputs.blocks; i++) {
            float *taps[MAX_TAPS], *points[MAX_POINTS];
            spread(taps, room->convolution->weight->taps,
                   weight->gradient + ((outputs.first_block + i) * weight->inputs + first) * BLOCK,
                   parameter_tap_size(weight));
            spread(points, room->waves.points, sums + i * panel, step);
            run_transform(room->waves.transforms->weight_gradient, taps, points, inputs);
        }
    }
}

static void add_input_gradient(const struct room *room, const struct wave *wave, size_t index)
{
    const struct value *x = room->x;
    const struct group inputs = group_at(room->pass, x->channels, index);
    const size_t pieces = group_count(room->pass, x->channels) * room->waves.points;
    if (wave->first)
        transform_transposed_weights(room, inputs);
    for (size_t point = 0; point < room->waves.points; point++)
        multiply_point(
            room, wave, room->gradients, room->y->channels, inputs, point,
            wave_ahead(wave, x, x->gradient, index * room->waves.points + point, pieces));
    for (size_t i = 0; i < inputs.blocks; i++)
        wave_add_input_gradient(wave, inputs.first_block + i, room->products + i * wave->of.stride,
                                room->spare);
}

/* Takes some groups of outputs' weight gradient, and some of inputs' gradient, through a wave. */
static void differentiate(const struct room *room, const struct wave *wave, struct range outputs,
                          struct range inputs)
{
    const bool any_inputs = range_length(inputs) > 0;
    if (range_length(outputs) > 0)
        read_input_as_columns(room, wave);
    for (size_t index = 0; index < group_count(room->pass, room->y->channels); index++) {
        const struct group group = group_at(room->pass, room->y->channels, index);
        const bool ours = index >= outputs.first && index < outputs.end;
        const size_t end = ours || any_inputs ? group.first_block + group.blocks : 0;
        for (size_t block = group.first_block; block < end; block++)
            wave_read_output_gradient(wave, block, room->gradients + block * wave->of.stride,
                                      room->spare, ours);
        if (ours)
            add_weight_gradient(room, wave, group);
    }
    if (any_inputs)
        pack_points(room, wave, room->gradients, room->y->channels);
    for (size_t index = inputs.first; index < inputs.end; index++)
        add_input_gradient(room, wave, index);
}

/* The two gradients cost about the same, so each gets half of the threads. An odd thread out would
 * gain nothing, and a single one does both. */
static void backward_task(void *context, size_t task, size_t thread)
{
    const struct room room = room_for(context, true, thread);
    const size_t threads = pool_threads(room.pass->pool);
    const bool sums = !room.pass->by_example, passes_on = room.x->wants_gradient,
               apart = sums && passes_on && threads > 1;
    const size_t shares = apart ? threads / 2 : threads;
    struct range outputs = {0}, inputs = {0};
    if (sums && task < shares)
        outputs = share_of_groups(&room, room.y, task, shares);
    if (apart ? task >= shares && task < 2 * shares : passes_on)
        inputs = share_of_groups(&room, room.x, task % shares, shares);
    for (size_t index = 0; index < waves_count(&room.waves, room.pass->batch); index++) {
        const struct wave wave = waves_at(&room.waves, index);
        differentiate(&room, &wave, outputs, inputs);
    }
}

static void backward(struct layer *layer)
{
    layer_run(layer, pool_threads(layer->pass->pool), backward_task);
}

bool winograd_suits(const struct node *node)
{
    const struct square window = window_as_square(node);
    const struct shape x = node->sources[0]->shape;
    return (window.side == 3 || window.side == 5) && window.stride == 1 &&
           window.padding <= window.side / 2 &&
           min_size(x.height, x.width) + 2 * window.padding >= window.side + 3;
}

/* The one with the fewest points in all, but for their longer transforms. Larger ones round worse:
 * float32 keeps to the smallest, and the largest stays within bfloat16's error only for 5x5 filters
 * and short sums. */
static size_t choose_patch(const struct convolution *convolution)
{
    const struct parameter *weight = convolution->weight;
    const size_t side = convolution->window.side;
    const bool is_rough = convolution->layer.pass->is_mixed,
               is_narrow = max_size(weight->inputs, weight->outputs) <= PANEL_DEPTH / 2;
    size_t best = MIN_PATCH, least = SIZE_MAX;
    for (size_t patch = MIN_PATCH; patch <= MIN_PATCH + is_rough * (1U + (side == 5 && is_narrow));
         patch++) {
        const size_t tile = patch + 1 - side, cost = divide_up(convolution->height, tile) *
                                                     divide_up(convolution->width, tile) * patch *
                                                     patch * (patch + 2);
        if (cost < least && !(convolution->pooled && tile % 2)) {
            best = patch;
            least = cost;
        }
    }
    return best;
}

static bool prepare(struct network *network, struct convolution *convolution, struct error *err)
{
    (void)network, (void)err;
    convolution->patch = choose_patch(convolution);
    const struct room forth = room_for(convolution, false, 0),
                      back = room_for(convolution, true, 0);
    convolution->layer.needs.workspace = max_size(forth.workspace.used, back.workspace.used);
    convolution->layer.needs.scratch = max_size(forth.scratch.used, back.scratch.used);
    return true;
}

const struct method winograd_method = {
    .type = {forward, backward},
    .prepare = prepare,
};
