/* What one id sends in a round. */
#pragma once

#include "checkpoint/checkpoint.h"

/* In one update: more than any data set has, and so few that no sum of them loses a digit. */
#define MAX_SAMPLES 1e11

/* Everything is borrowed. */
struct update {
    int64_t worker;
    int64_t samples;      /* Its weight. */
    const char *base;     /* The checksum of the global model that it was trained from. */
    const char *encoding; /* The transforms that it has been through; "" for a plain model. */
    struct checkpoint *tensors;
    struct checkpoint
        *state_delta; /* The server state grows by their sum / workers. May be NULL. */
};

/* Between the fields and the metadata of `tensors`. Reading fails as ERROR_DAMAGED. */
bool update_write_metadata(const struct update *update, struct error *err);
bool update_read_metadata(struct update *update, struct error *err);

/* Removes from metadata what is true of one update only. */
void update_strip_metadata(json_t *metadata);

/* Fails as ERROR_DIVERGED if a value is a NaN or an infinity. Accepts NULL. */
bool check_not_diverged(const struct checkpoint *tensors, struct error *err);

/* The most that a parameter or a statistic differs by. */
double largest_change(const struct checkpoint *from, const struct checkpoint *to);
