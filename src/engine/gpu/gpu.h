/* The GPU engine, on either runtime. All that concerns checkpoints and rounds is done on the host's
 * copy, between copies from and to the device. */
#pragma once

#include "engine/gpu/feed.h"
#include "engine/gpu/optimizer.h"
#include "engine/gpu/recordings.h"

struct gpu_engine {
    struct common_engine common;
    struct device *device;
    bool owns_device;
    bool host_is_behind; /* The device has newer weights. */

    struct gpu_network network;
    struct gpu_optimizer optimizer;
    struct feed feed;
    struct recordings recordings;

    /* A step waits for the next pass, so that one recording holds both. */
    bool owes_step;
};

extern const struct engine_type cuda_engine, opencl_engine;
