/* What the probes share. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "engine/engine.h"

enum { STEPS = 3 };

static struct error err;

static inline void require(bool succeeded)
{
    if (!succeeded) {
        fprintf(stderr, "probe: %s\n", err.message);
        exit(EXIT_FAILURE);
    }
}

static inline float *add_floats(struct checkpoint *out, const char *name, size_t count)
{
    require(checkpoint_add(out, "", name, dtype_f32, 1, &count, &err) &&
            checkpoint_allocate(out, &err));
    return checkpoint_find(out, name)->data;
}

static inline size_t probed_frozen_blocks(const struct config *config)
{
    int64_t position = 1;
    match_numbers(config->freeze_before, "#", &position);
    return (size_t)position - 1;
}

/* With no dropout. */
static inline struct model_options probed_model(const struct config *config,
                                                const struct checkpoint *in)
{
    const size_t *shape = checkpoint_find(in, "input")->shape;
    return (struct model_options){config->model_name,
                                  config->layers,
                                  (size_t)checkpoint_number(in, "classes", 10),
                                  {shape[1], shape[2], shape[3]},
                                  .group_norm = config->normalization == NORMALIZE_GROUP};
}
