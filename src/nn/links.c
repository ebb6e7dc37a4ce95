#include "nn/links.h"

#include <stdlib.h>
#include <string.h>

#include "nn/layer.h"

bool window_fits(struct network *network, const struct value *x, struct window window,
                 struct value *shape)
{
    size_t height = x->height + 2 * window.padding, width = x->width + 2 * window.padding;
    if (window.height > height || window.width > width)
        return build_fail(network,
                          "a %zux%zu window with padding %zu does not fit its %zux%zu input",
                          window.height, window.width, window.padding, x->height, x->width);
    shape->height = (height - window.height) / window.stride + 1;
    shape->width = (width - window.width) / window.stride + 1;
    return true;
}

ptrdiff_t window_source(const struct value *x, struct window window, size_t row, size_t column,
                        size_t tap)
{
    /* Above and to the left of the image these wrap around, and so compare as too large. */
    size_t source_row = row * window.stride + tap / window.width - window.padding;
    size_t source_column = column * window.stride + tap % window.width - window.padding;
    if (source_row >= x->height || source_column >= x->width)
        return -1;
    return (ptrdiff_t)(source_row * x->width + source_column);
}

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
static bool group_by(struct network *network, struct link_groups *groups, size_t group_count,
                     const struct link *all, size_t count, size_t field)
{
    groups->items = build_allocate(network, count, sizeof *groups->items);
    groups->starts = build_allocate(network, group_count + 2, sizeof *groups->starts);
    if (!groups->items || !groups->starts)
        return false;
    for (size_t i = 0; i < count; i++)
        groups->starts[field_of(&all[i], field) + 2]++;
    for (size_t i = 2; i < group_count + 2; i++)
        groups->starts[i] += groups->starts[i - 1];
    for (size_t i = 0; i < count; i++)
        groups->items[groups->starts[field_of(&all[i], field) + 1]++] = all[i];
    return true;
}

bool links_create(struct network *network, struct links *links, const struct value *x,
                  struct window window)
{
    struct value shape = {0};
    if (!window_fits(network, x, window, &shape))
        return false;
    size_t taps = window.height * window.width, outputs = value_positions(&shape), count = 0;
    if (size_product(taps, outputs) > INT32_MAX)
        return build_fail(network, "a %zux%zu window is too large", window.height, window.width);
    struct link *all = allocate(taps * outputs, sizeof *all, network->build_error);
    if (!all)
        return build_abandon(network);

    for (size_t output = 0; output < outputs; output++) {
        for (size_t tap = 0; tap < taps; tap++) {
            ptrdiff_t input =
                window_source(x, window, output / shape.width, output % shape.width, tap);
            if (input >= 0)
                all[count++] = (struct link){(uint32_t)tap, (uint32_t)input, (uint32_t)output};
        }
    }
    bool grouped =
        group_by(network, &links->by_output, outputs, all, count, offsetof(struct link, output)) &&
        group_by(network, &links->by_input, value_positions(x), all, count,
                 offsetof(struct link, input)) &&
        group_by(network, &links->by_tap, taps, all, count, offsetof(struct link, tap));
    free(all);
    return grouped;
}
