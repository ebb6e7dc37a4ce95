/* Moves each value to another place. It alone also copies the network's input to the layout of
 * every other value. */
#include <string.h>

#include "graph/window.h"
#include "nn/layer.h"

static void clear_padding(const struct value *value, float *data)
{
    if (value->channels % BLOCK != 0)
        memset(data + value_offset(value, value->channels / BLOCK, 0), 0,
               value->plane * sizeof *data);
}

static inline void move_row(const struct layer *layer, size_t row, bool is_backward)
{
    const struct value *x = layer->input, *y = layer->output;
    for (size_t position = row * y->width; position < (row + 1) * y->width; position++) {
        for (size_t channel = 0; channel < y->channels; channel++) {
            const size_t source =
                             reshape_source(layer->node, channel * value_positions(y) + position),
                         from_channel = source / value_positions(x),
                         from_position = source % value_positions(x);
            for (size_t image = 0; image < layer->pass->batch; image++) {
                const size_t from = value_index(x, image, from_channel, from_position),
                             to = value_index(y, image, channel, position);
                if (is_backward)
                    x->gradient[from] =
                        y->gradient[to] + (layer->add_to_input ? x->gradient[from] : 0);
                else
                    y->data[to] = x->data[from];
            }
        }
    }
}

static void forward_task(void *context, size_t row, size_t thread)
{
    (void)thread;
    move_row(context, row, false);
}

static void forward(struct layer *layer)
{
    clear_padding(layer->output, layer->output->data);
    layer_run(layer, layer->output->height, forward_task);
}

static void backward_task(void *context, size_t row, size_t thread)
{
    (void)thread;
    move_row(context, row, true);
}

static void backward(struct layer *layer)
{
    if (!layer->add_to_input)
        clear_padding(layer->input, layer->input->gradient);
    layer_run(layer, layer->output->height, backward_task);
}

bool make_reshape(struct network *network, const struct node *node, struct error *err)
{
    static const struct layer_type type = {forward, backward, .forgets_inputs = true};
    return layer_create(network, node, &type, sizeof(struct layer), err);
}
