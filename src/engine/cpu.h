/* The CPU engine: a network of nn/ and an optimizer of train/, behind the engine table. */
#pragma once

#include "engine/common.h"

struct cpu_engine {
    struct common_engine common;
    struct cpu cpu;
    struct network *network;
    struct pages clipped_sum, unit_sum;
};

extern const struct engine_type cpu_engine;

static inline struct cpu_engine *cpu_of(struct engine *engine)
{
    return (struct cpu_engine *)engine;
}
