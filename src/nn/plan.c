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
        layer->output->kept = arena_take(arena, value_size(layer->output));
        layer->output->gradient = shared ? shared + offsets[i] : NULL;
        layer->saved = arena_take(arena, layer->needs.saved);
        workspace = max_size(workspace, layer->needs.workspace);
        scratch = max_size(scratch, layer->needs.scratch);
    }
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
