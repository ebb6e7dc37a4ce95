/* Which of a round's updates are too far out of line to be the work of training. */
#pragma once

#include "base/text.h"
#include "checkpoint/compare.h"

struct measured_update {
    int64_t worker, samples;
    struct extremes change;
    struct name excess; /* What it did, such as "changed a value by 1e+04, ...". "" if in line. */
};

struct yardstick {
    double factor;
    struct extremes parent; /* Its largest values. */
    bool are_mixed; /* Each has the others' work in it, so that none is a measure of another. */
};

/* Fills in each one's `excess`, and counts those that have one. */
bool outliers_find(struct measured_update *updates, size_t count, struct yardstick yardstick,
                   size_t *found, struct error *err);
