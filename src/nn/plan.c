/* Lays out a network in one reservation of memory. */
#include <stdlib.h>

#include "nn/layer.h"

static bool overwrites_input(const struct layer *layer)
{
    return layer->type->works_in_place && !layer->input->is_input && !layer->add_to_input;
}

/* A gradient lives from its value's last use back to its producer, so most can share memory.
 * The layers of a chain count as running at once. Gives each the lowest offset that is free for
 * that time, and returns the total. */
static size_t share_gradients(const struct network *network, size_t *offsets)
{
    size_t total = 0;
    for (size_t i = 1; i < network->node_count; i++) {
        size_t size = value_size(network->layers[i]->output), start = 0;
        if (overwrites_input(network->layers[i])) {
            offsets[i] = offsets[network->layers[i]->node->sources[0]->index];
            continue;
        }
        for (size_t earlier = 1; earlier < i && start < SIZE_MAX;) {
            const struct layer *other = network->layers[earlier];
            size_t end = size_sum(offsets[earlier], value_size(other->output));
            bool clash = other->node->last_use >= network->layers[i]->chain && start < end &&
                         offsets[earlier] < size_sum(start, size);
            start = clash ? end : start;
            earlier = clash ? 1 : earlier + 1;
        }
        offsets[i] = start;
        total = max_size(total, size_sum(start, size));
    }
    return total;
}

static void lodge(struct value *guest, const struct value *host, size_t place)
{
    guest->host = host->host ? host->host : host;
    guest->place = host->place + place;
}

/* A concat of whole blocks is its sources side by side. If a later one has placed them so, as in a
 * DenseNet, it is a part of that one. */
static void lodge_sources(struct network *network, const struct node *concat)
{
    struct value *whole = &network->values[concat->index];
    const struct value *first = &network->values[concat->sources[0]->index];
    bool are_in_order = first->host && !whole->host;
    size_t place = 0;
    for (size_t i = 0; i < concat->source_count; i++) {
        struct value *part = &network->values[concat->sources[i]->index];
        are_in_order &= part->host == first->host && part->place == first->place + place;
        if (part->channels % BLOCK != 0)
            return;
        if (!part->host)
            lodge(part, whole, place);
        place += value_size(part);
    }
    if (are_in_order)
        lodge(whole, first, 0);
}

/* Kept data take no memory of their own where they can lie in a later value's. A ReLU's output
 * shows its slope as well as its input does, so it overwrites that, unless that may hold other
 * values. */
static void find_hosts(struct network *network)
{
    for (size_t i = network->node_count; i-- > 1;) {
        const struct layer *layer = network->layers[i];
        const struct node *node = layer->node;
        if (node->op == OP_GATHER && !node->channels)
            lodge_sources(network, node);
        else if (node->op == OP_ACTIVATION && node->curve.function == RELU &&
                 node->sources[0]->uses == 1 && node->sources[0]->op != OP_GATHER)
            lodge(layer->input, layer->output, 0);
    }
}

static void lay_out_examples(struct network *network, struct arena *arena)
{
    const size_t capacity = network->capacity;
    for (size_t i = 0; i < network->weights->total; i++) {
        struct parameter *parameter = &network->weights->parameters[i];
        if (parameter->slot <= AT_BIAS && !parameter->is_replayed)
            parameter->examples =
                arena_take(arena, size_product(capacity, parameter_size(parameter)));
    }
    for (size_t i = 1; i < network->node_count; i++)
        if (network->layers[i]->is_replayed)
            network->layers[i]->replayed =
                arena_take(arena, value_size(network->layers[i]->output));
    network->pass->squares = (double *)arena_take(arena, 2 * capacity);
    network->pass->factors = arena_take(arena, capacity * BLOCK);
}

static void lay_out(struct network *network, struct arena *arena, size_t *offsets)
{
    struct pass *pass = network->pass;
    size_t workspace = 0, scratch = 0;
    network->input->data =
        arena_take(arena, size_product(divide_up(network->capacity, BLOCK), network->input->plane));
    float *shared = arena_take(arena, share_gradients(network, offsets));
    for (size_t i = 1; i < network->node_count; i++) {
        struct layer *layer = network->layers[i];
        layer->output->kept =
            layer->output->host ? NULL : arena_take(arena, value_size(layer->output));
        layer->output->gradient = shared ? shared + offsets[i] : NULL;
        layer->saved = arena_take(arena, layer->needs.saved);
        workspace = max_size(workspace, layer->needs.workspace);
        scratch = max_size(scratch, layer->needs.scratch);
    }
    for (struct value *value = network->input; shared && value <= network->output; value++)
        if (value->host)
            value->kept = value->host->kept + value->place;
    if (network->cpu.clips)
        lay_out_examples(network, arena);
    pass->zeros = arena_take(arena, slab_stride(network->capacity));
    pass->workspace = arena_take(arena, workspace);
    pass->scratch_stride = round_up(scratch, BLOCK);
    pass->scratch =
        arena_take(arena, size_product(pass->scratch_stride, pool_capacity(pass->pool)));
}

static void write_row_of_ones(struct network *network)
{
    struct value *input = network->input;
    size_t row = input->channels * value_positions(input) + 1;
    for (size_t image = 0; image < network->capacity; image++)
        input->data[value_index(input, image, 0, row)] = 1;
}

bool network_reserve(struct network *network, struct error *err)
{
    size_t *offsets = allocate(network->node_count, sizeof *offsets, err);
    if (!offsets)
        return false;
    find_hosts(network);
    struct arena measured = {0};
    lay_out(network, &measured, offsets);
    const bool reserved =
        pages_reserve(&network->memory, size_product(measured.used, sizeof(float)), err);
    if (reserved) {
        lay_out(network, &(struct arena){network->memory.start, 0}, offsets);
        write_row_of_ones(network);
    }
    free(offsets);
    return reserved ||
           fail_within(err, "the model does not fit with batches of %zu", network->capacity);
}
