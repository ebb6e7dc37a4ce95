/* The geometry of a sliding window, as lists of the taps that fall inside the image. Layers walk
 * these lists, so none of them pads, clips or knows about strides. */
#pragma once

#include "nn/build.h"

/* Output position `output` reads input position `input` through `tap`. */
struct link {
    uint32_t tap, input, output;
};

/* Links grouped by one of their fields: group i is items[starts[i]] up to items[starts[i + 1]]. */
struct link_groups {
    struct link *items;
    uint32_t *starts;
};

struct links {
    struct link_groups by_output, by_input, by_tap;
};

struct link_range {
    const struct link *first, *end;
};

static inline struct link_range links_in(const struct link_groups *groups, size_t index)
{
    return (struct link_range){groups->items + groups->starts[index],
                               groups->items + groups->starts[index + 1]};
}

#define FOR_EACH_LINK(link, range)                                                  \
    for (const struct link *(link) = (range).first, *const links_end = (range).end; \
         (link) < links_end; (link)++)

/* The links of one tap that read, or that write, the positions from `first` up to `end`. */
struct link_range links_from(struct link_range of_tap, size_t first, size_t end);
struct link_range links_to(struct link_range of_tap, size_t first, size_t end);

/* Sets the height and width that the window makes of x, or fails the build. */
bool window_fits(struct network *network, const struct value *x, struct window window,
                 struct value *shape);

/* The input position under a tap, or -1 in the padding. */
ptrdiff_t window_source(const struct value *x, struct window window, size_t row, size_t column,
                        size_t tap);

/* Fails the build if memory is short. */
bool links_create(struct network *network, struct links *links, const struct value *x,
                  struct window window);
