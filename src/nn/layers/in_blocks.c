/* Copies the network's input to the layout of every other value. */
#include "nn/build.h"
#include "nn/layer.h"

static void forward(struct layer *layer)
{
    const struct value *x = layer->input, *y = layer->output;
    for (size_t position = 0; position < value_positions(y); position++)
        for (size_t image = 0; image < layer->pass->batch; image++)
            for (size_t channel = 0; channel < round_up(y->channels, BLOCK); channel++)
                y->data[value_index(y, image, channel, position)] =
                    channel < x->channels ? x->data[value_index(x, image, channel, position)] : 0;
}

/* Nothing before it trains, so it has no backward pass. */
static const struct layer_type in_blocks_type = {.forward = forward};

struct value *in_blocks(struct network *network, struct value *x)
{
    if (!x || !x->is_input)
        return x;
    struct layer *layer = layer_append(network, &in_blocks_type, sizeof *layer, x, *x);
    return layer ? layer->output : NULL;
}
