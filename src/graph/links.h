/* What a node reads for each of its outputs, as lists. Layers walk these, so none of them pads,
 * clips or knows about strides. */
#pragma once

#include "graph/graph.h"

/* Output position `output` reads input position `input`. */
struct link {
    union {
        uint32_t tap; /* Of a convolution or a maximum. */
        float weight; /* Of any other. */
    };
    uint32_t input, output;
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

#define FOR_EACH_LINK(each, range)                                                  \
    for (const struct link *(each) = (range).first, *const links_end = (range).end; \
         (each) < links_end; (each)++)

/* The links of one tap that read, or that write, the positions from `first` up to `end`. */
struct link_range links_from(struct link_range of_tap, size_t first, size_t end);
struct link_range links_to(struct link_range of_tap, size_t first, size_t end);

/* Groups a list, by all but the taps. */
bool links_group(struct links *links, struct link_range all, size_t inputs, size_t outputs,
                 struct allocations *memory, struct error *err);

/* Of the node's window, before any pooling. Only a convolution's are grouped by tap. */
bool links_create(struct links *links, const struct node *node, struct allocations *memory,
                  struct error *err);
