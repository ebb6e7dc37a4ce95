/* A reader of the simulated directory, who keeps everything that was ever offered to it. */
#pragma once

#include "sim/world.h"

/* The clip is so small, and the noise so large, that an update shows little but its noise. */
#define OBSERVED_NOISE "privacy_noise=1000"
#define OBSERVED_CLIP "privacy_clip=0.001"

/* Starts as {0}. */
struct observer {
    json_t *seen;
    size_t masked_updates, reveals, pair_reveals, later_attempts;
    int64_t noised_updates[MAX_PROCESSES]; /* Different ones, for each id. */
};

/* Gives the secret that this file betrays, or NULL. */
const char *observer_see(struct observer *self, struct process *process, const char *name,
                         struct bytes content, const double *parent);
