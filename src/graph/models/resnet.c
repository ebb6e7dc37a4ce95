/* ResNet-18 and ResNet-50 (He et al., 2016), with torchvision's names and strides. */
#include "graph/model.h"

struct unit {
    struct name name;
    size_t width, stride;
    const struct model_options *options;
};

typedef struct node *unit_builder(struct graph *graph, struct node *x, struct unit unit);

static struct node *convolve(struct graph *graph, struct node *x, struct name name, size_t outputs,
                             size_t side, size_t stride)
{
    return add_convolution(graph, x,
                           (struct convolution_options){
                               name, outputs, {side, stride, side / 2}, .start = START_FAN_OUT});
}

/* The unit's numbered convolution and normalization. */
static struct node *stage(struct graph *graph, struct node *x, struct unit unit, int number,
                          size_t outputs, size_t side, size_t stride)
{
    x = convolve(graph, x, name_of("%s.conv%d", unit.name.text, number), outputs, side, stride);
    return add_normalization(graph, x, name_of("%s.bn%d", unit.name.text, number), unit.options);
}

/* Joins the unit's body, y, to its shortcut from x. */
static struct node *join(struct graph *graph, struct node *y, struct node *x, struct unit unit)
{
    if (y && (unit.stride > 1 || x->shape.channels != y->shape.channels)) {
        x = convolve(graph, x, name_of("%s.downsample.0", unit.name.text), y->shape.channels, 1,
                     unit.stride);
        x = add_normalization(graph, x, name_of("%s.downsample.1", unit.name.text), unit.options);
    }
    return add_activation(graph, add_pair(graph, OP_ADD, y, x), RELU);
}

static struct node *basic_unit(struct graph *graph, struct node *x, struct unit unit)
{
    struct node *y =
        add_activation(graph, stage(graph, x, unit, 1, unit.width, 3, unit.stride), RELU);
    return join(graph, stage(graph, y, unit, 2, unit.width, 3, 1), x, unit);
}

static struct node *bottleneck_unit(struct graph *graph, struct node *x, struct unit unit)
{
    struct node *y = add_activation(graph, stage(graph, x, unit, 1, unit.width, 1, 1), RELU);
    y = add_activation(graph, stage(graph, y, unit, 2, unit.width, 3, unit.stride), RELU);
    return join(graph, stage(graph, y, unit, 3, 4 * unit.width, 1, 1), x, unit);
}

static void build(struct graph *graph, const struct model_options *options, unit_builder *add_unit,
                  const size_t depths[4])
{
    graph_begin_block(graph, "conv1");
    struct node *x = convolve(graph, graph->nodes[0], name_of("conv1"), 64, 7, 2);
    graph_begin_block(graph, "bn1");
    x = add_normalization(graph, x, name_of("bn1"), options);
    graph_begin_block(graph, "relu");
    x = add_activation(graph, x, RELU);
    graph_begin_block(graph, "maxpool");
    x = add_pool(graph, OP_MAX_POOL, x, (struct square){3, 2, 1});

    for (size_t layer = 0; layer < 4; layer++) {
        graph_begin_block(graph, name_of("layer%zu", layer + 1).text);
        for (size_t i = 0; i < depths[layer]; i++)
            x = add_unit(graph, x,
                         (struct unit){name_of("layer%zu.%zu", layer + 1, i), (size_t)64 << layer,
                                       layer > 0 && i == 0 ? 2 : 1, options});
    }
    graph_begin_block(graph, "avgpool");
    x = add_global_pool(graph, OP_AVERAGE_POOL, x);
    graph_begin_block(graph, "fc");
    x = add_dropout(graph, x, unless_negative(options->dropout, 0), false);
    add_linear(graph, x,
               (struct convolution_options){name_of("fc"), options->classes, .bias = true});
}

static void build_18(struct graph *graph, const struct model_options *options)
{
    build(graph, options, basic_unit, (size_t[]){2, 2, 2, 2});
}

static void build_50(struct graph *graph, const struct model_options *options)
{
    build(graph, options, bottleneck_unit, (size_t[]){3, 4, 6, 3});
}

const struct model resnet18_model = {"Resnet18", "resnet18.", build_18};
const struct model resnet50_model = {"Resnet50", "resnet50.", build_50};
