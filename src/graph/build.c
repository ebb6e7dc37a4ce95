#include "graph/build.h"

#include <math.h>

#include "graph/check.h"

struct graph *graph_begin_with(struct shape input, struct error *err)
{
    struct graph *graph = graph_begin(err);
    if (graph && !graph_add(graph, (struct node){OP_INPUT, .shape = input}))
        return graph_finish(graph);
    return graph;
}

/* Without a shape of its own, the node has its source's. */
static struct node *add(struct graph *graph, struct node node, struct node *x, struct node *second)
{
    if (!x)
        return NULL;
    node.sources = (struct node *[]){x, second};
    node.source_count = second ? 2 : 1;
    node.shape = node.shape.channels ? node.shape : x->shape;
    node.block = max_size(graph->block_count, 1) - 1;
    return graph_add(graph, node);
}

static void add_tensor(struct graph *graph, struct node *node, enum slot slot,
                       struct graph_tensor tensor)
{
    static const char *const suffixes[SLOTS] = {"weight", "bias", "running_mean", "running_var",
                                                "num_batches_tracked"};
    append_text(tensor.name, sizeof tensor.name, "%s.%s", node->name.text, suffixes[slot]);
    tensor.role = slot == AT_COUNT ? TENSOR_COUNTER
                  : slot > AT_BIAS ? TENSOR_STATISTIC
                                   : TENSOR_PARAMETER;
    node->tensors[slot] = graph_add_tensor(graph, tensor);
}

static void add_vector(struct graph *graph, struct node *node, enum slot slot,
                       struct initializer initializer)
{
    add_tensor(
        graph, node, slot,
        (struct graph_tensor){.rank = slot != AT_COUNT, {node->shape.channels}, initializer});
}

static bool slide(struct graph *graph, struct node *node, struct shape x, struct square square)
{
    const size_t side = square.side, stride = square.stride;
    const ptrdiff_t padding = (ptrdiff_t)square.padding;
    if (side > min_size(x.height, x.width) + 2 * square.padding)
        return graph_fail(graph, "a %zux%zu window with padding %zu does not fit its %zux%zu input",
                          side, side, square.padding, x.height, x.width);
    node->window = (struct window){
        {side, side}, {stride, stride}, .padding = {padding, padding}, .counts_padding = true};
    node->shape.height = square_outputs(square, x.height);
    node->shape.width = square_outputs(square, x.width);
    return true;
}

static struct node *add_weighted(struct graph *graph, struct node node, struct node *x,
                                 const struct convolution_options *options,
                                 struct graph_tensor weight)
{
    const double taps = (double)max_size(node_taps(&node), 1), outputs = (double)options->outputs;
    struct initializer for_bias = {INITIAL_UNIFORM, 1 / sqrt((double)weight.shape[1] * taps)};
    weight.initializer = for_bias;
    if (options->start == START_FAN_OUT)
        weight.initializer = (struct initializer){INITIAL_NORMAL, sqrt(2 / (outputs * taps))};
    if (options->start == START_CLASSIFIER)
        weight.initializer.size = 1 / sqrt(outputs);
    if (options->start != START_DEFAULT)
        for_bias = (struct initializer){INITIAL_CONSTANT, 0};
    add_tensor(graph, &node, AT_WEIGHT, weight);
    if (options->bias)
        add_vector(graph, &node, AT_BIAS, for_bias);
    return add(graph, node, x, NULL);
}

struct node *add_convolution(struct graph *graph, struct node *x,
                             struct convolution_options options)
{
    struct node node = {OP_CONVOLUTION, options.name, {options.outputs}};
    if (!x || !slide(graph, &node, x->shape, options.window))
        return NULL;
    const size_t inputs = x->shape.channels, side = options.window.side;
    if (options.depthwise && inputs != options.outputs)
        return graph_fail(graph,
                          "a depthwise convolution keeps its %zu channels; it cannot make %zu",
                          inputs, options.outputs);
    node.groups = options.depthwise ? inputs : 1;
    return add_weighted(
        graph, node, x, &options,
        (struct graph_tensor){.rank = 4, {options.outputs, inputs / node.groups, side, side}});
}

struct node *add_linear(struct graph *graph, struct node *x, struct convolution_options options)
{
    return x ? add_weighted(
                   graph, (struct node){OP_LINEAR, options.name, {options.outputs, 1, 1}}, x,
                   &options,
                   (struct graph_tensor){.rank = 2, {options.outputs, shape_elements(x->shape)}})
             : NULL;
}

static struct node *add_norm(struct graph *graph, enum op op, struct node *x, struct name name,
                             size_t groups)
{
    if (!x)
        return NULL;
    struct node node = {op, name, x->shape, .groups = groups, .epsilon = 1e-5, .momentum = 0.1};
    for (enum slot slot = 0; slot <= (op == OP_BATCH_NORM ? AT_COUNT : AT_BIAS); slot++)
        add_vector(
            graph, &node, slot,
            (struct initializer){INITIAL_CONSTANT, slot == AT_WEIGHT || slot == AT_VARIANCE});
    return add(graph, node, x, NULL);
}

struct node *add_batch_norm(struct graph *graph, struct node *x, struct name name)
{
    return add_norm(graph, OP_BATCH_NORM, x, name, 1);
}

struct node *add_group_norm(struct graph *graph, struct node *x, struct name name, size_t groups)
{
    size_t usual = 32;
    while (x && x->shape.channels % usual != 0)
        usual /= 2;
    return add_norm(graph, OP_GROUP_NORM, x, name, groups ? groups : usual);
}

struct node *add_activation(struct graph *graph, struct node *x, enum activation function)
{
    return function == IDENTITY
               ? x
               : add(graph, (struct node){OP_ACTIVATION, .curve = {function}}, x, NULL);
}

struct node *add_pair(struct graph *graph, enum op op, struct node *x, struct node *second)
{
    return add(graph, (struct node){op}, x, second);
}

struct node *add_pool(struct graph *graph, enum op op, struct node *x, struct square window)
{
    if (2 * window.padding > window.side)
        return graph_fail(graph, "pooling's padding must be at most half of its window");
    struct node node = {op, .shape = x ? x->shape : (struct shape){0}};
    return x && slide(graph, &node, x->shape, window) ? add(graph, node, x, NULL) : NULL;
}

struct node *add_global_pool(struct graph *graph, enum op op, struct node *x)
{
    return x ? add(graph,
                   (struct node){op, .shape = {x->shape.channels, 1, 1}, .window.adaptive = true},
                   x, NULL)
             : NULL;
}

struct node *add_dropout(struct graph *graph, struct node *x, double probability,
                         bool whole_examples)
{
    const struct node node = {OP_DROPOUT, .probability = probability,
                              .per = whole_examples ? PER_EXAMPLE : PER_VALUE};
    return probability == 0 ? x : add(graph, node, x, NULL);
}
