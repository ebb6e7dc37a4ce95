/* Any convolution: at each position, a sum of matrix products over the taps that reach it. */
#include "nn/layers/convolution.h"

/* A task takes as many positions as make this many rows: enough to pay for fetching the weights
 * (and, going backward, for transposing them), and few enough to stay in the cache. */
enum { FORWARD_ROWS = 256, BACKWARD_ROWS = 1024, WEIGHT_ROWS = 256 };

/* Rows of a weight gradient in one task. */
enum { TASK_INPUTS = 512 };

enum { MAX_TERMS = 32 };

/* Collects terms, and hands them to the kernel whenever its list is full. */
struct sum {
    struct pass *pass;
    struct product product;
    struct term terms[MAX_TERMS];
};

static void sum_flush(struct sum *sum)
{
    sum->product.terms = sum->terms;
    if (sum->product.term_count > 0 || !sum->product.add)
        pass_multiply(sum->pass, &sum->product);
    sum->product.term_count = 0;
    sum->product.add = true;
}

static void sum_add(struct sum *sum, const float *a, const float *b)
{
    if (sum->product.term_count == COUNT_OF(sum->terms))
        sum_flush(sum);
    sum->terms[sum->product.term_count++] = (struct term){a, b};
}

static size_t positions_for(const struct pass *pass, size_t rows)
{
    return divide_up(rows, pass->batch);
}

/* The sum that makes a group of channels at one position of `to`, from `from`. Its weights' panels
 * are `panel` floats apart. */
static struct product product_into(const struct pass *pass, const struct value *from,
                                   const struct value *to, float *slab, struct group group,
                                   size_t panel)
{
    return (struct product){
        .c = {slab + group.first_block * to->plane, pass->batch, group.columns, to->plane},
        .depth = from->channels,
        .a_stride = from->plane,
        .b_stride = panel,
    };
}

static void forward_task(void *context, size_t task, size_t thread)
{
    (void)thread;
    const struct convolution *convolution = context;
    struct pass *pass = convolution->layer.pass;
    const struct value *x = convolution->layer.input, *y = convolution->layer.output;
    const size_t groups = group_count(pass, y->channels), span = positions_for(pass, FORWARD_ROWS);
    const struct group group = group_at(pass, y->channels, task % groups);
    const size_t first = task / groups * span, end = min_size(first + span, value_positions(y));
    const size_t panel = x->channels * BLOCK, tap_size = parameter_tap_size(convolution->weight);
    const float *weights = convolution->weight->values + group.first_block * panel;

    /* The next product is for the next taps if there are that many, and else for the next group. */
    const size_t ahead =
        convolution->weight->taps > MAX_TERMS ? MAX_TERMS * tap_size : group.blocks * panel;

    struct sum sum;
    sum.pass = pass;
    for (size_t position = first; position < end; position++) {
        sum.product = product_into(pass, x, y, y->data + position * y->slab, group, panel);
        sum.product.bias = convolution_bias(convolution, group.first_block);
        sum.product.ahead = first == 0 ? ahead : 0;
        FOR_EACH_LINK (link, links_in(&convolution->links.by_output, position))
            sum_add(&sum, x->data + link->input * x->slab, weights + link->tap * tap_size);
        sum_flush(&sum);
    }
}

static void forward(struct layer *layer)
{
    size_t spans =
        divide_up(value_positions(layer->output), positions_for(layer->pass, FORWARD_ROWS));
    layer_run(layer, spans * group_count(layer->pass, layer->output->channels), forward_task);
}

/* With a single output, as in a linear layer, each tap is used once and needs no slot to itself. */
static size_t transposed_slots(const struct convolution *convolution)
{
    return value_positions(convolution->layer.output) == 1 ? 1 : convolution->weight->taps;
}

static void input_gradient_task(void *context, size_t task, size_t thread)
{
    const struct convolution *convolution = context;
    const struct layer *layer = &convolution->layer;
    struct pass *pass = layer->pass;
    const struct value *x = layer->input, *y = layer->output;
    const size_t groups = group_count(pass, x->channels), span = positions_for(pass, BACKWARD_ROWS);
    const struct group group = group_at(pass, x->channels, task % groups);
    const size_t first = task / groups * span, end = min_size(first + span, value_positions(x));
    const size_t panel = convolution_transposed_panel(convolution),
                 slots = transposed_slots(convolution);

    float *transposed = layer_scratch(layer, thread);
    uint32_t *tap_in_slot = (uint32_t *)(transposed + slots * group.blocks * panel);
    for (size_t slot = 0; slot < slots; slot++)
        tap_in_slot[slot] = UINT32_MAX;

    struct sum sum;
    sum.pass = pass;
    for (size_t position = first; position < end; position++) {
        sum.product = product_into(pass, y, x, x->gradient + position * x->slab, group, panel);
        sum.product.add = layer->add_to_input;
        FOR_EACH_LINK (link, links_in(&convolution->links.by_input, position)) {
            size_t slot = slots > 1 ? link->tap : 0;
            float *weights = transposed + slot * group.blocks * panel;
            if (tap_in_slot[slot] != link->tap)
                convolution_transpose_tap(convolution, weights, link->tap, group);
            tap_in_slot[slot] = link->tap;
            sum_add(&sum, y->gradient + link->output * y->slab, weights);
        }
        sum_flush(&sum);
    }
}

static void weight_gradient_task(void *context, size_t task, size_t thread)
{
    (void)thread;
    const struct convolution *convolution = context;
    struct pass *pass = convolution->layer.pass;
    const struct value *x = convolution->layer.input, *y = convolution->layer.output;
    const struct parameter *weight = convolution->weight;
    const size_t groups = group_count(pass, y->channels);
    const struct group group = group_at(pass, y->channels, task % groups);
    const size_t tap = task / groups % weight->taps;
    const size_t first_input = task / groups / weight->taps * TASK_INPUTS;
    const size_t panel = x->channels * BLOCK, span = positions_for(pass, WEIGHT_ROWS);
    if (parameter_tap_is_dead(weight, tap))
        return;

    float *gradient = weight->gradient + tap * parameter_tap_size(weight) +
                      group.first_block * panel + first_input * BLOCK;
    struct sum sum;
    sum.pass = pass;
    sum.product = (struct product){
        .c = {gradient, min_size(TASK_INPUTS, x->channels - first_input), group.columns, panel},
        .depth = pass->batch,
        .a_transposed = true,
        .a_stride = x->plane,
        .b_stride = y->plane,
    };
    FOR_EACH_LINK (link, links_in(&convolution->links.by_tap, tap)) {
        if (sum.product.term_count == span)
            sum_flush(&sum);
        sum_add(&sum, x->data + value_offset(x, first_input / BLOCK, link->input),
                y->gradient + value_offset(y, group.first_block, link->output));
    }
    sum_flush(&sum);
}

static void backward(struct layer *layer)
{
    const struct convolution *convolution = (struct convolution *)layer;
    const struct value *x = layer->input, *y = layer->output;
    const bool sums = !layer->pass->by_example;
    if (sums && convolution->bias)
        layer_run(layer, value_blocks(y), convolution_bias_task);
    if (linear_sparse_backward(convolution))
        return;
    if (sums)
        layer_run(layer,
                  divide_up(x->channels, TASK_INPUTS) * convolution->weight->taps *
                      group_count(layer->pass, y->channels),
                  weight_gradient_task);
    if (x->wants_gradient) {
        size_t spans = divide_up(value_positions(x), positions_for(layer->pass, BACKWARD_ROWS));
        layer_run(layer, spans * group_count(layer->pass, x->channels), input_gradient_task);
    }
}

static bool prepare(struct network *network, struct convolution *convolution, struct error *err)
{
    (void)err;
    const size_t panel = convolution_transposed_panel(convolution);
    convolution->layer.needs.scratch =
        size_product(transposed_slots(convolution), group_blocks(network->pass) * panel + 1);
    linear_sparse_prepare(network, convolution);
    return true;
}

const struct method direct_method = {
    .type = {forward, backward},
    .prepare = prepare,
    .uses_links = true,
};
