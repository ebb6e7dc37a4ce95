/* How a network's parameters lie on the device, and copying them from and to the host's layout.
 *
 * A weight is a dense matrix [tap][input][output], with its live taps first. Those that train come
 * in the graph's order, before all others, so one launch can step them. Counters stay behind.
 */
#pragma once

#include "engine/gpu/links.h"
#include "nn/weights.h"

/* The tensor cores want their matrices aligned. The gaps stay zero under every optimizer. */
enum { ALIGNED_FLOATS = 64 };

struct placement {
    const struct parameter *parameter;
    size_t offset;
    size_t live_taps, live_rows;
    struct gpu_links loans; /* Of a borrowed one. */
};

struct gpu_parameters {
    struct device *device;
    const struct model_weights *weights;
    struct placement *places; /* For each of the weights' parameters. */
    size_t trained_floats, floats;
    struct buffer *values, *gradients;
    float *staging;
};

/* It lives as long as the weights. Gradients are planned only if it `trains`. */
bool gpu_parameters_plan(struct gpu_parameters *self, struct device *device,
                         const struct model_weights *weights, bool trains, struct error *err);

/* Where a tap comes among the weight's. */
size_t tap_rank(const struct parameter *weight, size_t tap);

/* Before a forward pass, and after a backward pass, as nn/parameter.h describes. */
void gpu_parameters_borrow(const struct gpu_parameters *self);
void gpu_parameters_return(const struct gpu_parameters *self);

/* One more array with room for the parameters that train. */
struct buffer *gpu_parameters_plan_shadow(const struct gpu_parameters *self);

/* `host` is a whole array, laid out like the weights' values. An index of ALL_PARAMETERS stands
 * for all that the buffer has room for. */
#define ALL_PARAMETERS SIZE_MAX
void gpu_parameters_upload(const struct gpu_parameters *self, size_t index, const struct buffer *to,
                           const float *host);
void gpu_parameters_download(const struct gpu_parameters *self, size_t index,
                             const struct buffer *from, float *host);
