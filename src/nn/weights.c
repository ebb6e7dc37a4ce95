#include "nn/weights.h"

#include <stdlib.h>

#include "graph/window.h"

static bool is_borrowed(const struct node *node, enum slot slot)
{
    const struct graph_tensor *tensor = node->tensors[slot];
    if (!tensor || slot > AT_BIAS)
        return false;
    if (tensor->uses > 1 || node->is_part)
        return true;
    return slot == AT_WEIGHT && node_has_matrix(node)
               ? node->window.transposed || (node->groups > 1 && !node_is_depthwise(node))
               : tensor->elements != node->shape.channels;
}

/* As it lies unless a node has it for its own. */
static struct parameter plain_parameter(const struct graph_tensor *tensor)
{
    static const enum tensor_role roles[] = {ROLE_PARAMETER, ROLE_STATISTIC, ROLE_STATISTIC,
                                             ROLE_COUNTER};
    return (struct parameter){tensor->name,
                              tensor,
                              .slot = SLOTS,
                              .role = roles[tensor->role],
                              .outputs = tensor->role == TENSOR_COUNTER ? 0 : tensor->elements,
                              .inputs = 1,
                              .taps = 1,
                              .flat_taps = 1};
}

static bool shape_for(struct model_weights *weights, struct parameter *parameter,
                      const struct node *node, struct error *err)
{
    parameter->node = node;
    parameter->outputs = parameter->slot == AT_COUNT ? 0 : node->shape.channels;
    if (!parameter->is_matrix)
        return true;
    const bool is_flat = node->sources[0]->op == OP_INPUT && !node_is_depthwise(node);
    parameter->flat_taps = is_flat ? node_taps(node) : 1;
    parameter->taps = node_taps(node) / parameter->flat_taps;
    parameter->inputs =
        (node_is_depthwise(node) ? 1 : node->sources[0]->shape.channels) * parameter->flat_taps;
    if (is_flat || node->op == OP_LINEAR)
        return true;
    if (!(parameter->dead_taps = weights_allocate(weights, parameter->taps, sizeof(bool), err)))
        return false;
    for (size_t tap = 0; tap < parameter->taps; tap++)
        parameter->dead_taps[tap] = window_tap_is_dead(node, tap);
    return true;
}

static bool assign(struct model_weights *weights, const struct node *node, enum slot slot,
                   struct error *err)
{
    struct parameter *own = &weights->parameters[node->tensors[slot]->index], *used = own;
    own->slot = slot;
    own->is_matrix = slot == AT_WEIGHT && node_has_matrix(node);
    if (is_borrowed(node, slot)) {
        own->outputs = own->is_matrix ? own->tensor->shape[0] : own->tensor->elements;
        own->inputs = own->tensor->elements / own->outputs;
        *(used = &weights->parameters[weights->total++]) = *own;
        used->lender = own;
        used->inputs = 1;
    }
    weights->of_node[node->index][slot] = used;
    return shape_for(weights, used, node, err);
}

/* Which of the tensor's elements, in PyTorch's order. -1 between groups. */
static ptrdiff_t element_lent(const struct parameter *borrowed, size_t output, size_t input,
                              size_t tap)
{
    const struct node *node = borrowed->node;
    const size_t groups = node_has_matrix(node) ? node->groups : 1,
                 outputs = borrowed->outputs / groups, group = node->first_group + output / outputs;
    if (!borrowed->is_matrix)
        return (ptrdiff_t)((node->first_group * outputs + output) % borrowed->tensor->elements);
    const size_t inputs = node->sources[0]->shape.channels / groups;
    if (!node_is_depthwise(node) && input / inputs != output / outputs)
        return -1;
    output %= outputs, input %= inputs;
    const size_t within =
        node->window.transposed ? input * outputs + output : output * inputs + input;
    return (ptrdiff_t)((group * outputs * inputs + within) * node_taps(node) + tap);
}

bool weights_list_loans(const struct model_weights *weights, const struct parameter *borrowed,
                        parameter_layout *layout, struct link_range *loans, struct error *err)
{
    const struct parameter *lender = borrowed->lender;
    const size_t taps = borrowed->taps * borrowed->flat_taps,
                 inputs = borrowed->inputs / borrowed->flat_taps;
    struct link *first =
                    weights_allocate(weights, parameter_elements(borrowed), sizeof *first, err),
                *end = first;
    for (size_t i = 0; first && i < parameter_elements(borrowed); i++) {
        const size_t output = i % borrowed->outputs, row = i / borrowed->outputs,
                     input = row / taps % inputs, tap = row % taps;
        const ptrdiff_t element = element_lent(borrowed, output, input, tap);
        if (element >= 0)
            *end++ = (struct link){{.weight = 1},
                                   (uint32_t)layout(lender, (size_t)element / lender->inputs,
                                                    (size_t)element % lender->inputs, 0),
                                   (uint32_t)layout(borrowed, output, input, tap)};
    }
    *loans = (struct link_range){first, end};
    return first;
}

static bool reserve(struct model_weights *weights, struct error *err)
{
    size_t floats = 0;
    for (size_t i = 0; i < weights->total; i++) {
        struct parameter *parameter = &weights->parameters[i];
        if (parameter_size(parameter) > UINT32_MAX)
            return fail_usage(err, "%s is too large", parameter->name);
        parameter->offset = floats;
        floats += parameter_size(parameter);
        weights->floats = parameter->lender ? weights->floats : floats;
    }
    floats = (floats / BLOCK | 1) *
             BLOCK; /* So that a value and its gradient fall in different cache sets. */
    if (!pages_reserve(&weights->memory, size_product(floats, 2 * sizeof(float)), err))
        return fail_within(err, "the model does not fit");
    weights->values = weights->memory.start;
    weights->gradients = weights->values + floats;
    for (size_t i = 0; i < weights->total; i++) {
        weights->parameters[i].values = weights->values + weights->parameters[i].offset;
        weights->parameters[i].gradient = weights->gradients + weights->parameters[i].offset;
    }
    return true;
}

static bool build(struct model_weights *weights, struct error *err)
{
    const struct graph *graph = weights->graph;
    weights->count = weights->total = graph->tensor_count;
    weights->parameters = weights_allocate(weights, weights->count + 2 * graph->node_count,
                                           sizeof *weights->parameters, err);
    weights->of_node = weights_allocate(weights, graph->node_count, sizeof *weights->of_node, err);
    if (!weights->parameters || !weights->of_node)
        return false;
    for (size_t i = 0; i < weights->count; i++) {
        weights->parameters[i] = plain_parameter(graph->tensors[i]);
        if (graph->tensors[i]->role == TENSOR_PARAMETER)
            weights->head = graph->tensors[i]->block;
    }
    for (size_t i = 0; i < graph->node_count; i++)
        for (enum slot slot = 0; slot < SLOTS; slot++)
            if (graph->nodes[i]->tensors[slot] && !assign(weights, graph->nodes[i], slot, err))
                return false;
    weights_freeze(weights, 0);
    return reserve(weights, err);
}

struct model_weights *weights_create(struct graph *graph, struct error *err)
{
    struct model_weights *weights = allocate(1, sizeof *weights, err);
    if (!weights) {
        graph_destroy(graph);
        return NULL;
    }
    weights->graph = graph;
    if (build(weights, err))
        return weights;
    weights_destroy(weights);
    return NULL;
}

void weights_destroy(struct model_weights *weights)
{
    if (!weights)
        return;
    pages_release(&weights->memory);
    graph_destroy(weights->graph);
    free(weights);
}

void weights_initialize(struct model_weights *weights, uint64_t seed)
{
    for (size_t i = 0; i < weights->count; i++) {
        struct random random = random_stream(seed, 0, i, PURPOSE_WEIGHTS);
        parameter_initialize(&weights->parameters[i], &random);
    }
}

void weights_freeze(struct model_weights *weights, size_t blocks)
{
    weights->frozen_blocks = blocks;
    for (struct parameter *each = weights->parameters; each < weights->parameters + weights->total;
         each++)
        each->trains = each->role == ROLE_PARAMETER && each->tensor->block >= blocks;
    for (size_t i = 0; i < weights->graph->node_count; i++) {
        struct node *node = weights->graph->nodes[i];
        node->block_is_frozen = node->block < blocks;
        node->wants_gradient = false;
        for (enum slot slot = 0; slot < SLOTS; slot++)
            node->wants_gradient |= weights->of_node[i][slot] && weights->of_node[i][slot]->trains;
        for (size_t source = 0; source < node->source_count; source++)
            node->wants_gradient |= node->sources[source]->wants_gradient;
    }
}
