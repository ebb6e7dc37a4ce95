/* Any convolution, as packed products: for each tap, the rows that it links are gathered from many
 * positions into one matrix, a *run* at a time. So a small batch multiplies as fast as a large one.
 *
 * A task takes a part of the positions and a share of the channels. The shares depend on the
 * threads, which changes no bit. The parts do not, since the weight gradient is summed from them.
 */
#include <assert.h>
#include <string.h>

#include "nn/layers/convolution.h"

enum { RUN_ROWS = 256, PART_ROWS = 2048, MAX_PARTS = 16 };

/* The rows of some links of one tap. */
struct run {
    size_t *inputs, *outputs; /* Offsets in a block of x and of y. */
    size_t rows;
};

struct task {
    const struct convolution *convolution;
    const struct packed_kernels *packed;
    const struct pass *pass;
    const struct value *x, *y;
    struct range positions, groups; /* Of y going forward, and of x going backward. */
    size_t part, tap;
    struct link_range links; /* Those of the tap that are in no run yet. */
    struct run run, next;
    bool first_run, add;
    float *a, *b, *weights; /* Room for packed operands. */
};

/* The last run takes what is left, rather than leave a short one. */
static size_t most_rows(size_t capacity)
{
    return round_up(max_size(capacity, (size_t)2 * RUN_ROWS), BLOCK);
}

static size_t either_way(const struct packed_kernels *packed, size_t rows, size_t columns)
{
    return max_size(packed->size(rows, columns), packed->size(columns, rows));
}

static size_t operand_floats(const struct convolution *convolution)
{
    const struct parameter *weight = convolution->weight;
    return either_way(convolution->packed, most_rows(convolution->layer.pass->capacity),
                      max_size(weight->inputs, weight->outputs));
}

static size_t lists_floats(size_t capacity)
{
    return 4 * most_rows(capacity) * sizeof(size_t) / sizeof(float);
}

static size_t part_count(const struct value *value, size_t batch)
{
    const size_t positions = value_positions(value);
    return max_size(min_size(min_size(positions * batch / PART_ROWS, MAX_PARTS), positions), 1);
}

static size_t share_count(const struct pass *pass, const struct value *value)
{
    const size_t threads = pool_threads(pass->pool), parts = part_count(value, pass->batch);
    return parts >= 4 * threads ? 1 : min_size(threads, group_count(pass, value->channels));
}

static size_t task_count(const struct pass *pass, const struct value *value)
{
    return part_count(value, pass->batch) * share_count(pass, value);
}

static struct task task_at(const struct convolution *convolution, const struct value *value,
                           size_t index, size_t thread)
{
    const struct layer *layer = &convolution->layer;
    const struct pass *pass = layer->pass;
    const size_t shares = share_count(pass, value), rows = most_rows(pass->capacity);
    size_t *lists = (size_t *)layer_scratch(layer, thread);
    float *operands = layer_scratch(layer, thread) + lists_floats(pass->capacity);
    return (struct task){
        convolution,
        convolution->packed,
        pass,
        layer->input,
        layer->output,
        .positions =
            share_of(value_positions(value), index / shares, part_count(value, pass->batch)),
        .groups = share_of(group_count(pass, value->channels), index % shares, shares),
        .part = index / shares,
        .run = {lists, lists + rows},
        .next = {lists + 2 * rows, lists + 3 * rows},
        .a = operands,
        .b = operands + operand_floats(convolution),
        .weights = operands + 2 * operand_floats(convolution),
    };
}

static size_t links_left(const struct task *task)
{
    return (size_t)(task->links.end - task->links.first);
}

static void list_next_run(struct task *task)
{
    const size_t batch = task->pass->batch, most = max_size(RUN_ROWS / batch, 1);
    const size_t count = links_left(task) < 2 * most ? links_left(task) : most;
    for (size_t i = 0; i < count; i++, task->links.first++) {
        const size_t input = task->links.first->input * task->x->slab;
        const size_t output = task->links.first->output * task->y->slab;
        size_t *inputs = task->next.inputs + i * batch, *outputs = task->next.outputs + i * batch;
        for (size_t image = 0; image < batch; image++) {
            inputs[image] = input + image * BLOCK;
            outputs[image] = output + image * BLOCK;
        }
    }
    task->next.rows = count * batch;
}

static void for_each_run(struct task *task, void (*function)(const struct task *task))
{
    assert(task->links.first);
    list_next_run(task);
    for (task->first_run = true; task->next.rows > 0; task->first_run = false) {
        const struct run done = task->run;
        task->run = task->next;
        task->next = done;
        list_next_run(task);
        function(task);
    }
}

static struct group whole(const struct value *value)
{
    return (struct group){0, value_blocks(value), value->channels};
}

static struct group channels_of(const struct task *task, const struct value *value,
                                struct range groups)
{
    const size_t width = group_blocks(task->pass) * BLOCK, first = groups.first * width;
    const size_t columns = min_size(groups.end * width, value->channels) - first;
    return (struct group){first / BLOCK, divide_up(columns, BLOCK), columns};
}

static struct submatrix rows_of(const struct task *task, const struct run *run,
                                const struct value *value, float *data, struct group channels)
{
    return (struct submatrix){data + channels.first_block * value->plane, run->rows,
                              channels.columns, value->plane,
                              value == task->x ? run->inputs : run->outputs};
}

/* Part of one tap of an array that is laid out like the weights. */
static struct submatrix part_of_tap(const struct task *task, float *data, size_t tap,
                                    struct group inputs, struct group outputs)
{
    const struct parameter *weight = task->convolution->weight;
    const size_t panel = weight->inputs * BLOCK;
    return (struct submatrix){data + tap * parameter_tap_size(weight) +
                                  outputs.first_block * panel + inputs.first_block * BLOCK * BLOCK,
                              inputs.columns, outputs.columns, panel};
}

/* The weights that make one group of `to`, which is y or x. */
static struct submatrix weights_for(const struct task *task, const struct value *to, size_t tap,
                                    size_t index)
{
    const struct group group = group_at(task->pass, to->channels, index);
    return part_of_tap(task, task->convolution->weight->values, tap,
                       to == task->x ? group : whole(task->x),
                       to == task->y ? group : whole(task->y));
}

static struct submatrix weights_after(const struct task *task, const struct value *to, size_t index)
{
    const struct parameter *weight = task->convolution->weight;
    if (index + 1 < task->groups.end)
        return weights_for(task, to, task->tap, index + 1);
    for (size_t tap = task->tap + 1; tap < weight->taps; tap++)
        if (!parameter_tap_is_dead(weight, tap))
            return weights_for(task, to, tap, task->groups.first);
    return (struct submatrix){0};
}

/* The run's rows of `to` = (or +=) what is packed in a, times the tap's weights. The first run
 * packs those a group at a time, as it needs them; they are kept only if another run follows. */
static void convolve_run(const struct task *task, const struct value *to, float *data,
                         struct submatrix next)
{
    const bool forward = to == task->y;
    const size_t depth = (forward ? task->x : task->y)->channels;
    const size_t step = task->first_run ? 1 : range_length(task->groups);
    for (size_t index = task->groups.first; index < task->groups.end; index += step) {
        const struct group channels = channels_of(task, to, (struct range){index, index + step});
        const size_t before = (index - task->groups.first) * group_blocks(task->pass) * BLOCK;
        float *b = task->weights + (task->next.rows > 0 ? task->packed->size(before, depth) : 0);
        if (task->first_run) {
            const struct submatrix weights = weights_for(task, to, task->tap, index);
            (forward ? task->packed->pack_columns : task->packed->pack_rows)(b, &weights);
        }
        convolution_multiply(
            task->convolution,
            &(struct packed_product){
                rows_of(task, &task->run, to, data, channels), task->a, b, depth,
                forward ? convolution_bias(task->convolution, channels.first_block) : NULL,
                .add = task->add, .next = task->first_run ? weights_after(task, to, index) : next});
    }
}

/* The first tap can overwrite the task's part of a value only if it reaches all of it. Otherwise
 * that starts from the bias, or from zeros. */
static void start_sums(struct task *task, const struct value *value, float *data)
{
    if (task->add || links_left(task) == range_length(task->positions))
        return;
    const struct group channels = channels_of(task, value, task->groups);
    for (size_t i = 0, block = channels.first_block; i < channels.blocks; i++, block++)
        for (size_t position = task->positions.first; position < task->positions.end; position++)
            task->pass->kernels->window->depthwise_fma(
                data + value_offset(value, block, position), NULL, 0,
                value == task->y ? convolution_bias(task->convolution, block) : NULL, false,
                task->pass->batch);
    task->add = true;
}

static void forward_run(const struct task *task)
{
    const struct value *x = task->x;
    const struct submatrix rows = rows_of(task, &task->run, x, x->data, whole(x));
    task->packed->pack_rows(task->a, &rows);
    convolve_run(task, task->y, task->y->data, rows_of(task, &task->next, x, x->data, whole(x)));
}

static void forward_task(void *context, size_t index, size_t thread)
{
    const struct convolution *convolution = context;
    struct task task = task_at(convolution, convolution->layer.output, index, thread);
    for (; task.tap < convolution->weight->taps; task.tap++, task.add = true) {
        task.links = links_to(links_in(&convolution->links.by_tap, task.tap), task.positions.first,
                              task.positions.end);
        start_sums(&task, task.y, task.y->data);
        for_each_run(&task, forward_run);
    }
}

static void forward(struct layer *layer)
{
    layer_run(layer, task_count(layer->pass, layer->output), forward_task);
}

static float *part_gradient(const struct convolution *convolution, size_t part)
{
    const struct parameter *weight = convolution->weight;
    return part == 0 ? weight->gradient
                     : convolution->layer.pass->workspace + (part - 1) * parameter_size(weight);
}

static struct submatrix task_gradient(const struct task *task)
{
    return part_of_tap(task, part_gradient(task->convolution, task->part), task->tap,
                       channels_of(task, task->x, task->groups), whole(task->y));
}

static void backward_run(const struct task *task)
{
    const struct value *x = task->x, *y = task->y;
    const struct submatrix dy = rows_of(task, &task->run, y, y->gradient, whole(y));
    const struct submatrix inputs =
        rows_of(task, &task->run, x, x->data, channels_of(task, x, task->groups));
    const bool sums = !task->pass->by_example;
    if (sums)
        task->packed->pack_columns(task->b, &dy);
    if (x->wants_gradient) {
        task->packed->pack_rows(task->a, &dy);
        convolve_run(task, x, x->gradient, inputs);
    }
    if (!sums)
        return;
    task->packed->pack_columns(task->a, &inputs);
    convolution_multiply(
        task->convolution,
        &(struct packed_product){task_gradient(task), task->a, task->b, task->run.rows,
                                 .add = !task->first_run,
                                 .next = rows_of(task, &task->next, y, y->gradient, whole(y))});
}

static void backward_task(void *context, size_t index, size_t thread)
{
    const struct convolution *convolution = context;
    struct task task = task_at(convolution, convolution->layer.input, index, thread);
    task.add = convolution->layer.add_to_input;
    for (; task.tap < convolution->weight->taps; task.tap++) {
        if (parameter_tap_is_dead(convolution->weight, task.tap))
            continue;
        task.links = links_from(links_in(&convolution->links.by_tap, task.tap),
                                task.positions.first, task.positions.end);
        if (task.x->wants_gradient)
            start_sums(&task, task.x, task.x->gradient);
        const struct submatrix gradient = task_gradient(&task);
        for (size_t block = 0; links_left(&task) == 0 && block < value_blocks(task.y); block++)
            memset(gradient.data + block * gradient.stride, 0,
                   gradient.rows * BLOCK * sizeof(float));
        for_each_run(&task, backward_run);
        task.add = true;
    }
}

/* For one block of one tap. */
static void sum_parts_task(void *context, size_t task, size_t thread)
{
    (void)thread;
    const struct convolution *convolution = context;
    const struct layer *layer = &convolution->layer;
    const struct parameter *weight = convolution->weight;
    const size_t panel = weight->inputs * BLOCK, at = task * panel;
    if (parameter_tap_is_dead(weight, task / value_blocks(layer->output)))
        return;
    for (size_t part = 1; part < part_count(layer->input, layer->pass->batch); part++)
        layer->pass->kernels->window->scale(weight->gradient + at,
                                            part_gradient(convolution, part) + at, 1, true, panel);
}

static void backward(struct layer *layer)
{
    const struct convolution *convolution = (struct convolution *)layer;
    const size_t blocks = value_blocks(layer->output);
    const bool sums = !layer->pass->by_example;
    if (sums && convolution->bias)
        layer_run(layer, blocks, convolution_bias_task);
    if (linear_sparse_backward(convolution))
        return;
    layer_run(layer, task_count(layer->pass, layer->input), backward_task);
    if (sums && part_count(layer->input, layer->pass->batch) > 1)
        layer_run(layer, convolution->weight->taps * blocks, sum_parts_task);
}

static bool prepare(struct network *network, struct convolution *convolution, struct error *err)
{
    (void)err;
    struct needs *needs = &convolution->layer.needs;
    const struct parameter *weight = convolution->weight;
    const size_t parts = part_count(convolution->layer.input, network->capacity);
    needs->scratch = lists_floats(network->capacity) + 2 * operand_floats(convolution) +
                     either_way(convolution->packed, weight->inputs, weight->outputs);
    needs->workspace = size_product(parts - 1, parameter_size(weight));
    linear_sparse_prepare(network, convolution);
    return true;
}

const struct method tiled_method = {
    .type = {forward, backward},
    .prepare = prepare,
    .uses_links = true,
};
