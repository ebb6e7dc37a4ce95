#include "graph/passes.h"

#include <stdlib.h>

#include "graph/window.h"

/* Small groups are joined, with zeros between them, until a product is this wide. */
enum { PART_CHANNELS = 32 };

/* Each pass sees the nodes in turn, and may append others to go before the one that it sees. */
typedef void pass(struct graph *graph, struct node *node, const struct abilities *abilities);

static struct node *slice(struct graph *graph, const struct node *of, size_t first, size_t count)
{
    const struct shape shape = of->sources[0]->shape;
    struct node node = {OP_GATHER,
                        of->name,
                        {count, shape.height, shape.width},
                        of->block,
                        of->sources,
                        1,
                        .channels = graph_allocate(graph, count, sizeof(size_t))};
    for (size_t i = 0; node.channels && i < count; i++)
        node.channels[i] = first + i;
    return graph_append(graph, node);
}

/* A grouped convolution becomes dense ones on slices, whose results are joined. */
static void split_groups(struct graph *graph, struct node *node, const struct abilities *abilities)
{
    (void)abilities;
    if (node->op != OP_CONVOLUTION || node_is_depthwise(node))
        return;
    const size_t inputs = node->sources[0]->shape.channels, outputs = node->shape.channels;
    size_t count =
        min_size(max_size(inputs, outputs) / PART_CHANNELS, min_size(node->groups, MAX_SOURCES));
    while (count > 1 && node->groups % count != 0)
        count--;
    struct node **parts = count > 1 ? graph_allocate(graph, count, sizeof(struct node *)) : NULL;
    if (!parts)
        return;
    for (size_t i = 0; i < count; i++) {
        struct node part = *node, *source = slice(graph, node, i * inputs / count, inputs / count);
        part.sources = &source;
        part.shape.channels /= count;
        part.groups /= count;
        part.first_group = i * part.groups;
        part.is_part = true;
        parts[i] = graph_append(graph, part);
    }
    *node = (struct node){OP_GATHER, node->name, node->shape,       node->block,
                          parts,     count,      .uses = node->uses};
}

static void copy_input(struct graph *graph, struct node *node, const struct abilities *abilities)
{
    if (!abilities->input_is_special || node->op == OP_RESHAPE ||
        (node_has_matrix(node) && !node_is_depthwise(node)))
        return;
    for (size_t i = 0; i < node->source_count && !graph->has_failed; i++)
        if (node->sources[i]->op == OP_INPUT)
            node->sources[i] = graph_append(
                graph, (struct node){OP_RESHAPE, node->name, node->sources[i]->shape, node->block,
                                     &node->sources[i], 1, .order = {0, 1, 2}});
}

/* The node takes over the work of a source that only it reads, and which then has no use. */
static void become(struct node *node, struct node *source)
{
    source->uses = node->uses;
    *node = *source;
    source->uses = 0;
}

static bool is_only(const struct node *node, enum op op)
{
    return node->op == op && node->uses == 1;
}

/* A rising curve may as well follow a maximum, on fewer values. */
static void delay_curves(struct graph *graph, struct node *node, const struct abilities *abilities)
{
    (void)abilities;
    struct node *source = node->op == OP_MAX_POOL ? node->sources[0] : NULL;
    if (!source || !is_only(source, OP_ACTIVATION) ||
        (source->curve.function != RELU && source->curve.function != TANH))
        return;
    struct node pooling = *node;
    pooling.sources = source->sources;
    become(node, source);
    node->shape = pooling.shape;
    node->sources[0] = graph_append(graph, pooling);
}

/* Statistics that several nodes move must be moved in their order. */
static bool can_wait(const struct node *node)
{
    return node->uses == 1 && node->op >= OP_BATCH_NORM && node->op <= OP_AFFINE &&
           node->curve.function == IDENTITY &&
           (!node->tensors[AT_MEAN] || node->tensors[AT_MEAN]->uses == 1);
}

static void fuse_sums(struct graph *graph, struct node *node, const struct abilities *abilities)
{
    (void)graph, (void)abilities;
    if (node->op != OP_ADD)
        return;
    const size_t later = node->sources[1]->index > node->sources[0]->index;
    struct node *norm = node->sources[later], *residual = node->sources[!later];
    if (!can_wait(norm) || norm->source_count > 1)
        return;
    become(node, norm);
    node->sources[node->source_count++] = residual;
}

static void fuse_curves(struct graph *graph, struct node *node, const struct abilities *abilities)
{
    (void)graph, (void)abilities;
    const struct curve curve = node->curve;
    if (node->op != OP_ACTIVATION || curve.function == PRELU || curve.function >= LOGARITHM)
        return;
    struct node *source = node->sources[0];
    if (source->curve.function == IDENTITY &&
        (can_wait(source) || is_only(source, OP_ADD) ||
         (is_only(source, OP_MAX_POOL) && curve.function == RELU))) {
        become(node, source);
        node->curve = curve;
    }
}

static void fuse_pooling(struct graph *graph, struct node *node, const struct abilities *abilities)
{
    (void)graph;
    if (node->op != OP_MAX_POOL || !abilities->takes_pooling)
        return;
    const struct node pooling = *node;
    const struct square square = window_as_square(node);
    struct node *source = node->sources[0];
    if (square.side != 2 || square.stride != 2 || square.padding > 0 ||
        !is_only(source, OP_CONVOLUTION) || source->pooled ||
        !abilities->takes_pooling(source, abilities->context))
        return;
    become(node, source);
    node->pooled = true;
    node->shape = pooling.shape;
    node->curve = pooling.curve;
}

static void run(struct graph *graph, pass *visit, const struct abilities *abilities)
{
    struct node **const old = graph->nodes;
    const size_t count = graph->node_count;
    graph->nodes = NULL;
    graph->node_count = graph->node_capacity = 0;
    for (size_t i = 0; i < count && !graph->has_failed; i++) {
        visit(graph, old[i], abilities);
        graph_list(graph, old[i]);
    }
    free(old);
    size_t kept = 0;
    for (size_t i = 0; i < graph->node_count; i++)
        if (graph->nodes[i]->uses > 0)
            graph->nodes[kept++] = graph->nodes[i];
    graph->node_count = kept;
}

bool graph_lower(struct graph *graph, struct abilities abilities, struct error *err)
{
    static pass *const passes[] = {split_groups, copy_input,  delay_curves,
                                   fuse_sums,    fuse_curves, fuse_pooling};
    graph->error = err;
    for (size_t i = 0; i < COUNT_OF(passes) && !graph->has_failed; i++) {
        graph_trace(graph);
        run(graph, passes[i], &abilities);
    }
    graph->error = NULL;
    if (!graph->has_failed)
        graph_trace(graph);
    return !graph->has_failed;
}
