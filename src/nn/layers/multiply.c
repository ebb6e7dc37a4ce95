/* The product of two values. The second may be a gate, the same for every position. */
#include "nn/layer.h"

static size_t gate_offset(const struct value *gate, size_t block, size_t position)
{
    return value_offset(gate, block, value_positions(gate) > 1 ? position : 0);
}

static void forward_task(void *context, size_t block, size_t thread)
{
    (void)thread;
    const struct layer *layer = context;
    const struct value *x = layer->input, *gate = layer->side, *y = layer->output;
    for (size_t position = 0; position < value_positions(y); position++) {
        size_t at = value_offset(y, block, position);
        layer->pass->kernels->window->multiply(y->data + at, x->data + at,
                                               gate->data + gate_offset(gate, block, position),
                                               false, layer->pass->batch * BLOCK);
    }
}

static void backward_task(void *context, size_t block, size_t thread)
{
    (void)thread;
    const struct layer *layer = context;
    const struct window_kernels *kernels = layer->pass->kernels->window;
    const struct value *x = layer->input, *gate = layer->side, *y = layer->output;
    const size_t count = layer->pass->batch * BLOCK;
    for (size_t position = 0; position < value_positions(y); position++) {
        const size_t at = value_offset(y, block, position),
                     gate_at = gate_offset(gate, block, position);
        if (gate->wants_gradient)
            kernels->multiply(gate->gradient + gate_at, y->gradient + at, x->data + at,
                              layer->add_to_side || position >= value_positions(gate), count);
        if (x->wants_gradient)
            kernels->multiply(x->gradient + at, y->gradient + at, gate->data + gate_at,
                              layer->add_to_input, count);
    }
}

bool make_multiply(struct network *network, const struct node *node, struct error *err)
{
    static const struct layer_type type = {
        .forward_block = forward_task, .backward_block = backward_task, .works_in_place = true};
    return layer_create(network, node, &type, sizeof(struct layer), err);
}
