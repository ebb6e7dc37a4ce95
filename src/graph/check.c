#include "graph/check.h"

#include "graph/window.h"

/* Indices of positions and rows are kept in 32 bits, and a window's links in memory. */
static const size_t most_elements = (size_t)1 << 28, most_links = (size_t)1 << 26;

static struct name shape_text(struct shape shape)
{
    return name_of("%zux%zux%zu", shape.channels, shape.height, shape.width);
}

static bool require(struct graph *graph, bool holds, const char *what)
{
    return holds || graph_fail(graph, "%s", what);
}

static bool check_window(struct graph *graph, const struct node *node)
{
    const size_t taps = size_product(window_taps(node, DOWN), window_taps(node, ACROSS));
    if (size_product(taps, shape_positions(node->shape)) > most_links)
        return graph_fail(graph, "a %zux%zu window is too large", window_taps(node, DOWN),
                          window_taps(node, ACROSS));
    if (node->op == OP_MAX_POOL && taps > MAX_WINDOW_TAPS)
        return graph_fail(graph, "a max pooling window has at most %d values", MAX_WINDOW_TAPS);
    return node->op == OP_CONVOLUTION ||
           require(graph, node->shape.channels == node->sources[0]->shape.channels,
                   "it must keep its source's channels");
}

static bool check_groups(struct graph *graph, size_t channels, size_t groups)
{
    return channels % groups == 0 ||
           graph_fail(graph, "%zu channels cannot be divided into %zu groups", channels, groups);
}

static bool check_matrix(struct graph *graph, const struct node *node)
{
    const struct graph_tensor *weight = node->tensors[AT_WEIGHT];
    const size_t inputs = node->sources[0]->shape.channels, outputs = node->shape.channels;
    return check_groups(graph, inputs, node->groups) &&
           check_groups(graph, outputs, node->groups) &&
           require(graph,
                   weight && weight->rank > 1 &&
                       weight->shape[0] == (node->window.transposed ? inputs : outputs) &&
                       weight->elements ==
                           size_product(inputs / node->groups * outputs, node_taps(node)),
                   "its weight does not fit its source and its shape");
}

static bool check_norm(struct graph *graph, const struct node *node)
{
    const bool runs = node->tensors[AT_MEAN];
    return check_groups(graph, node->shape.channels, node->groups) &&
           require(graph, runs == (node->tensors[AT_VARIANCE] != NULL) && (runs || !node->frozen),
                   "it needs both a mean and a variance") &&
           require(graph, node->momentum >= 0 || !runs || node->tensors[AT_COUNT],
                   "without a momentum it needs a count") &&
           require(graph,
                   !runs || node->op == OP_BATCH_NORM || node->groups == node->shape.channels,
                   "only a group for each channel may have running statistics");
}

static bool check_gather(struct graph *graph, const struct node *node)
{
    size_t total = 0;
    for (size_t i = 0; i < node->source_count; i++) {
        const struct shape shape = node->sources[i]->shape;
        if (shape.height != node->shape.height || shape.width != node->shape.width)
            return graph_fail(graph, "a source of %s does not fit", shape_text(shape).text);
        total += shape.channels;
    }
    for (size_t i = 0; node->channels && i < node->shape.channels; i++)
        if (node->channels[i] >= total)
            return graph_fail(graph, "its sources have no channel %zu", node->channels[i]);
    return require(graph, node->channels || total == node->shape.channels,
                   "it must have all of its sources' channels, or list some");
}

static bool check_second(struct graph *graph, const struct node *node)
{
    const struct shape second = node->sources[1]->shape, gate = {node->shape.channels, 1, 1};
    return shape_equal(second, node->shape) ||
           (node->op == OP_MULTIPLY && shape_equal(second, gate)) ||
           graph_fail(graph, "the body gives %s but the shortcut %s", shape_text(node->shape).text,
                      shape_text(second).text);
}

static bool check_operation(struct graph *graph, const struct node *node)
{
    const size_t *order = node->order;
    if (node->op >= OP_BATCH_NORM && node->op != OP_GATHER && node->op != OP_RESHAPE &&
        !require(graph, shape_equal(node->shape, node->sources[0]->shape),
                 "it must keep its source's shape"))
        return false;
    switch (node->op) {
    case OP_INPUT:
    case OP_AFFINE:
        return true;
    case OP_CONVOLUTION:
        return check_window(graph, node) && check_matrix(graph, node);
    case OP_LINEAR:
        return require(graph, shape_positions(node->shape) == 1, "it must make a row of numbers") &&
               check_matrix(graph, node);
    case OP_BATCH_NORM:
    case OP_GROUP_NORM:
        return check_norm(graph, node);
    case OP_ACTIVATION:
        return require(graph, (node->curve.function == PRELU) == (node->tensors[AT_WEIGHT] != NULL),
                       "a prelu has a weight, and no other function has");
    case OP_ADD:
    case OP_MULTIPLY:
        return check_second(graph, node);
    case OP_GATHER:
        return check_gather(graph, node);
    case OP_RESHAPE:
        return require(graph,
                       (1U << order[0] | 1U << order[1] | 1U << order[2]) == 7 &&
                           shape_elements(node->shape) == shape_elements(node->sources[0]->shape),
                       "it must keep each of its source's values");
    case OP_DROPOUT:
        return require(graph, node->probability >= 0 && node->probability < 1,
                       "a dropout probability must be at least 0 and below 1");
    default:
        return check_window(graph, node);
    }
}

static bool check_tensor(struct graph *graph, const struct node *node, enum slot slot)
{
    const struct graph_tensor *tensor = node->tensors[slot];
    const bool is_suited = slot == AT_COUNT  ? tensor->role == TENSOR_COUNTER
                           : slot <= AT_BIAS ? tensor->role <= TENSOR_FIXED
                                             : tensor->role == TENSOR_STATISTIC ||
                                                   (tensor->role == TENSOR_FIXED && node->frozen);
    const bool fits = slot == AT_COUNT || (slot == AT_WEIGHT && node_has_matrix(node)) ||
                      tensor->elements == node->shape.channels ||
                      (slot <= AT_BIAS && tensor->elements == 1);
    return (is_suited && fits) ||
           graph_fail(graph, "%s has the wrong %s for it", tensor->name, fits ? "role" : "shape");
}

static bool check_source_count(struct graph *graph, const struct node *node)
{
    const size_t usual = node->op == OP_INPUT                            ? 0
                         : node->op == OP_ADD || node->op == OP_MULTIPLY ? 2
                                                                         : 1;
    return require(graph, (node->op == OP_INPUT) == (graph->node_count == 0),
                   "the first node is the input, and no other") &&
           require(graph,
                   node->source_count == usual || (node->op == OP_GATHER && node->source_count > 0),
                   "it has the wrong number of sources");
}

struct node *graph_add(struct graph *graph, struct node node)
{
    if (graph->has_failed || !check_source_count(graph, &node))
        return NULL;
    if (graph->node_count == MAX_NODES)
        return graph_fail(graph, "a model has at most %d operations", MAX_NODES);
    if (shape_elements(node.shape) > most_elements)
        return graph_fail(graph, "a layer's output of %s is too large",
                          shape_text(node.shape).text);
    if (node.op == OP_LINEAR) /* A convolution as large as its source. */
        node.window = (struct window){
            .kernel = {node.sources[0]->shape.height, node.sources[0]->shape.width}};
    struct node *added = graph_append(graph, node);
    if (!added || !check_operation(graph, added))
        return NULL;
    for (enum slot slot = 0; slot < SLOTS; slot++) {
        if (node.tensors[slot] && !check_tensor(graph, added, slot))
            return NULL;
        if (node.tensors[slot] && node.tensors[slot]->uses++ == 0)
            node.tensors[slot]->block = node.block;
    }
    return added;
}
