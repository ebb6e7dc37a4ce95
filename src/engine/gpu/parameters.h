/* How a network's parameters lie on the device, and copying them from and to the host's layout.
 *
 * A weight is a dense matrix [tap][input][output], with its live taps first. Those that train come
 * in the network's order, before all statistics, so one launch can step them. Counters stay behind.
 */
#pragma once

#include "engine/gpu/device.h"
#include "nn/network.h"

/* Along the rows or the columns of a window. */
struct tap_range {
    size_t first, end;
};

struct placement {
    const struct parameter *parameter;
    size_t offset;
    struct tap_range down, across; /* Outside these all taps are dead. */
    size_t live_rows;
};

struct gpu_parameters {
    struct device *device;
    struct placement *places; /* For each of the network's. */
    size_t count;
    size_t trained_floats, floats;
    struct buffer *values, *gradients;
    float *staging;
};

/* It lives as long as the network. Gradients are planned only if it `trains`. */
bool gpu_parameters_plan(struct gpu_parameters *self, struct device *device,
                         struct network *network, bool trains, struct error *err);

/* One more array like the gradients, which have no room for statistics. */
struct buffer *gpu_parameters_plan_shadow(const struct gpu_parameters *self);

/* `host` is a whole array, laid out like the network's values. An index of ALL_PARAMETERS stands
 * for all that the buffer has room for. */
#define ALL_PARAMETERS SIZE_MAX
void gpu_parameters_upload(const struct gpu_parameters *self, size_t index, const struct buffer *to,
                           const float *host);
void gpu_parameters_download(const struct gpu_parameters *self, size_t index,
                             const struct buffer *from, float *host);
