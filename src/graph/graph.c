#include "graph/graph.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct graph *graph_begin(struct error *err)
{
    struct graph *graph = allocate(1, sizeof *graph, err);
    if (graph)
        graph->error = err;
    return graph;
}

void graph_destroy(struct graph *graph)
{
    if (!graph)
        return;
    allocations_release(&graph->allocations);
    json_decref(graph->json);
    free(graph->nodes);
    free(graph->tensors);
    free(graph);
}

void *graph_fail(struct graph *graph, const char *format, ...)
{
    if (!graph->has_failed) {
        struct error *err = graph->error;
        *err = (struct error){.kind = ERROR_USAGE};
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(err->message, sizeof err->message, format, arguments);
        va_end(arguments);
    }
    graph->has_failed = true;
    return NULL;
}

static void *or_failed(struct graph *graph, void *memory)
{
    graph->has_failed |= !memory;
    return memory;
}

void *graph_allocate(struct graph *graph, size_t count, size_t size)
{
    return graph->has_failed
               ? NULL
               : or_failed(graph, allocate_in(&graph->allocations, count, size, graph->error));
}

void graph_begin_block(struct graph *graph, const char *name)
{
    if (graph->block_count == MAX_BLOCKS)
        graph_fail(graph, "a model has at most %d top-level layers", MAX_BLOCKS);
    else
        graph->blocks[graph->block_count++] = name_of("%s", name);
}

struct graph_tensor *graph_add_tensor(struct graph *graph, struct graph_tensor tensor)
{
    tensor.index = graph->tensor_count;
    tensor.elements = 1;
    for (size_t axis = 0; axis < tensor.rank; axis++)
        tensor.elements = size_product(tensor.elements, tensor.shape[axis]);
    if (tensor.elements > INT32_MAX)
        return graph_fail(graph, "%s has more than %d values", tensor.name, INT32_MAX);
    struct graph_tensor *made = graph_allocate(graph, 1, sizeof *made), **all;
    if (!made || !(all = or_failed(graph, grow(graph->tensors, &graph->tensor_capacity,
                                               graph->tensor_count + 1,
                                               sizeof(struct graph_tensor *), graph->error))))
        return NULL;
    *made = tensor;
    graph->tensors = all;
    return all[graph->tensor_count++] = made;
}

struct node *graph_list(struct graph *graph, struct node *node)
{
    struct node **all =
        or_failed(graph, grow(graph->nodes, &graph->node_capacity, graph->node_count + 1,
                              sizeof(struct node *), graph->error));
    if (!all)
        return NULL;
    graph->nodes = all;
    return all[graph->node_count++] = node;
}

struct node *graph_append(struct graph *graph, struct node node)
{
    struct node *made = graph_allocate(graph, 1, sizeof *made),
                **sources = graph_allocate(graph, node.source_count + 2, sizeof(struct node *));
    if (!made || !sources)
        return NULL;
    for (size_t i = 0; i < node.source_count; i++)
        sources[i] = node.sources[i];
    for (size_t axis = 0; axis < AXES; axis++) {
        node.window.kernel[axis] = max_size(node.window.kernel[axis], 1);
        node.window.stride[axis] = max_size(node.window.stride[axis], 1);
        node.window.dilation[axis] = max_size(node.window.dilation[axis], 1);
    }
    node.groups = max_size(node.groups, 1);
    node.sources = sources;
    node.unpooled = node.shape;
    node.uses = 1; /* Until they are counted. */
    *made = node;
    return graph_list(graph, made);
}

void graph_trace(struct graph *graph)
{
    for (size_t i = 0; i < graph->node_count; i++) {
        struct node *node = graph->nodes[i];
        node->index = i;
        node->uses = i + 1 == graph->node_count;
        node->last_use = graph->node_count;
        for (size_t source = 0; source < node->source_count; source++) {
            node->sources[source]->uses++;
            node->sources[source]->last_use = i;
        }
    }
}

bool node_adds_to(const struct node *node, size_t source)
{
    for (size_t later = source + 1; later < node->source_count; later++)
        if (node->sources[later] == node->sources[source])
            return true;
    return node->sources[source]->last_use > node->index;
}

static void check_whole(struct graph *graph)
{
    graph_trace(graph);
    for (size_t i = 0; i < graph->node_count; i++)
        if (graph->nodes[i]->uses == 0)
            graph_fail(graph, "nothing reads node %zu", i);
    const struct graph_tensor *latest = NULL;
    for (size_t i = 0; i < graph->tensor_count; i++) {
        struct graph_tensor *tensor = graph->tensors[i];
        if (tensor->role == TENSOR_PARAMETER && tensor->uses == 0)
            tensor->role = TENSOR_FIXED;
        if (tensor->role != TENSOR_PARAMETER)
            continue;
        if (latest && tensor->block < latest->block)
            graph_fail(graph, "%s is listed after %s, but used first", tensor->name, latest->name);
        latest = tensor;
    }
    if (!latest)
        graph_fail(graph, "the model has nothing to train");
}

struct graph *graph_finish(struct graph *graph)
{
    if (!graph->has_failed)
        check_whole(graph);
    graph->error = NULL;
    if (!graph->has_failed)
        return graph;
    graph_destroy(graph);
    return NULL;
}
