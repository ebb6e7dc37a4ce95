/* Builds convolutions and linear layers, with the best method that suits each. */
#include <math.h>

#include "nn/layers/convolution.h"

/* Packing pays only if each packed value is then used often enough. */
static const struct packed_kernels *choose_packing(const struct network *network,
                                                   const struct node *node)
{
    const struct kernels *kernels = network->cpu.kernels;
    const struct node *x = node->sources[0];
    const struct shape y = node->unpooled;
    const bool is_first = x->op == OP_INPUT;
    const size_t rows = network->capacity * shape_positions(y),
                 depth = x->shape.channels * (is_first ? node_taps(node) : 1);
    if (y.channels <= BLOCK / 2 || (is_first && depth * y.channels < 2 * BLOCK * BLOCK))
        return NULL;
    if (network->cpu.precision == PRECISION_MIXED && kernels_int16(kernels) && rows >= 8 &&
        depth >= BLOCK && y.channels >= BLOCK)
        return kernels->int16;
    return network->cpu.large_images && rows >= 32 && shape_positions(y) > 1 ? kernels->float32
                                                                             : NULL;
}

static const struct method *choose_method(const struct node *node, bool packs)
{
    if (node_is_depthwise(node))
        return &depthwise_method;
    if (node->sources[0]->op == OP_INPUT)
        return &image_method;
    if (winograd_suits(node))
        return &winograd_method;
    return packs ? &tiled_method : &direct_method;
}

bool convolution_takes_pooling(const struct node *node, const void *cpu)
{
    const struct method *method = choose_method(node, false);
    return method == &winograd_method ||
           (method == &image_method && !((const struct cpu *)cpu)->clips);
}

bool make_convolution(struct network *network, const struct node *node, struct error *err)
{
    const struct packed_kernels *packed = choose_packing(network, node);
    const struct method *method = choose_method(node, packed != NULL);
    struct convolution *self = layer_create(network, node, &method->type, sizeof *self, err);
    if (!self)
        return false;
    self->window = window_as_square(node);
    self->height = node->unpooled.height;
    self->width = node->unpooled.width;
    self->packed = packed;
    self->pooled = node->pooled;
    self->floor = node->curve.function == RELU ? 0 : -INFINITY;
    self->weight = self->layer.tensors[AT_WEIGHT];
    self->bias = self->layer.tensors[AT_BIAS];
    if (node->pooled)
        self->layer.needs.saved = value_size(self->layer.output) / sizeof(float);
    return (!method->uses_links || layer_link(network, node, &self->links, err)) &&
           method->prepare(network, self, err) &&
           (!network->cpu.clips || convolution_plan_examples(network, self, err));
}
