/* Links on the device, and the weighted sums that they stand for. */
#pragma once

#include "engine/gpu/device.h"
#include "graph/links.h"

struct gpu_groups {
    const struct buffer *starts, *items;
};

struct gpu_links {
    struct gpu_groups by_output, by_input;
    size_t inputs, outputs, count;
};

/* The host's links must stay until the device's buffers are reserved. */
struct gpu_links gpu_links_plan(struct device *device, const struct links *links, size_t inputs,
                                size_t outputs);

/* to[set][output][inner] from from[set][input][inner]; or with `a.is_backward`, the other way. */
void gpu_links_combine(struct device *device, const struct gpu_links *links, size_t sets,
                       struct combine_arguments a, const struct buffer *from,
                       const struct buffer *to);
