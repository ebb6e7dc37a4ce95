/* The CPU engine's state. The GPU engine keeps one as its copy on the host. */
#pragma once

#include "engine/engine.h"

struct cpu_engine {
    struct engine engine;
    struct engine_options options;
    struct cpu cpu;
    struct network *network;
    struct optimizer *optimizer;
    struct crop *crops;
    float *outputs, *slopes, *truth; /* As train/loss.h has them. */
    struct pages clipped_sum;

    /* What the scheme adds to each step. An array is laid out like the network's values, and is
     * reserved when a round first needs it. */
    struct pages anchor, offset, gradient_sum;
    float proximal_mu, gradient_share;
    const struct checkpoint *shared; /* Names the parameters that the anchor pulls. */
};

extern const struct engine_type cpu_engine;

static inline struct cpu_engine *cpu_of(struct engine *engine)
{
    return (struct cpu_engine *)engine;
}
