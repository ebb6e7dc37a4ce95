#include "graph/links.h"

#include <stdlib.h>
#include <string.h>

#include "graph/window.h"

static uint32_t field_of(const struct link *link, size_t field)
{
    uint32_t value;
    memcpy(&value, (const char *)link + field, sizeof value);
    return value;
}

/* Along one tap's links both the inputs and the outputs rise, so this can bisect. */
static const struct link *first_at(struct link_range range, size_t field, size_t position)
{
    while (range.first < range.end) {
        const struct link *middle = range.first + (range.end - range.first) / 2;
        if (field_of(middle, field) < position)
            range.first = middle + 1;
        else
            range.end = middle;
    }
    return range.first;
}

struct link_range links_from(struct link_range of_tap, size_t first, size_t end)
{
    const size_t field = offsetof(struct link, input);
    return (struct link_range){first_at(of_tap, field, first), first_at(of_tap, field, end)};
}

struct link_range links_to(struct link_range of_tap, size_t first, size_t end)
{
    const size_t field = offsetof(struct link, output);
    return (struct link_range){first_at(of_tap, field, first), first_at(of_tap, field, end)};
}

/* A counting sort, so each group keeps the order of `all`. */
static bool group_by(struct link_groups *groups, size_t group_count, struct link_range all,
                     size_t field, struct allocations *memory, struct error *err)
{
    groups->items = allocate_in(memory, (size_t)(all.end - all.first), sizeof *groups->items, err);
    groups->starts = allocate_in(memory, group_count + 2, sizeof *groups->starts, err);
    if (!groups->items || !groups->starts)
        return false;
    FOR_EACH_LINK (link, all)
        groups->starts[field_of(link, field) + 2]++;
    for (size_t i = 2; i < group_count + 2; i++)
        groups->starts[i] += groups->starts[i - 1];
    FOR_EACH_LINK (link, all)
        groups->items[groups->starts[field_of(link, field) + 1]++] = *link;
    return true;
}

bool links_group(struct links *links, struct link_range all, size_t inputs, size_t outputs,
                 struct allocations *memory, struct error *err)
{
    return group_by(&links->by_output, outputs, all, offsetof(struct link, output), memory, err) &&
           group_by(&links->by_input, inputs, all, offsetof(struct link, input), memory, err);
}

bool links_create(struct links *links, const struct node *node, struct allocations *memory,
                  struct error *err)
{
    const size_t taps = window_taps(node, DOWN) * window_taps(node, ACROSS),
                 outputs = shape_positions(node->unpooled);
    struct link *first = allocate(taps * outputs, sizeof *first, err), *end = first;
    if (!first)
        return false;
    for (size_t output = 0; output < outputs; output++) {
        for (size_t tap = 0; tap < taps; tap++) {
            const struct reach reach = window_reach(node, output, tap);
            *end = (struct link){{(uint32_t)tap}, (uint32_t)reach.input, (uint32_t)output};
            if (!node_has_matrix(node) && node->op != OP_MAX_POOL)
                end->weight = (float)reach.weight;
            end += reach.input >= 0;
        }
    }
    const struct link_range all = {first, end};
    const bool grouped =
        links_group(links, all, shape_positions(node->sources[0]->shape), outputs, memory, err) &&
        (!node_has_matrix(node) ||
         group_by(&links->by_tap, taps, all, offsetof(struct link, tap), memory, err));
    free(first);
    return grouped;
}
