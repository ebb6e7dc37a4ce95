/* Which of an id's examples each step takes. */
#pragma once

#include "config/config.h"

struct sampler {
    const struct config *config;
    int64_t id;
    size_t count;  /* Of its examples. */
    size_t length; /* Of an epoch. Fewer examples are shuffled again each time that they run out. */
    uint32_t *order; /* With room to wrap around. Release with free(). */
    size_t epoch;    /* That the order is for, plus 1. */
};

/* Set the first four members before. */
bool sampler_start(struct sampler *self, struct error *err);

struct picked {
    const uint32_t *indices;
    size_t count, left; /* In the batch; and from its start to the end of the epoch. */
};

/* Steps count from 0 over the whole run. */
struct picked sampler_pick(struct sampler *self, size_t step);
