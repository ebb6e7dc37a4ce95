/* Which of a round's updates are too far out of line to be the work of training. */
#pragma once

#include "base/text.h"
#include "checkpoint/compare.h"

struct yardstick {
    double factor;
    struct extremes parent; /* Its largest values. */
    bool are_mixed; /* Each has the others' work in it, so that none is a measure of another. */
};

/* Each update has "samples", "largest_change" and "statistic_change". Counts those that are out of
 * line, and gives them an "excess", such as "changed a value by 1e+04, ...". */
bool outliers_find(json_t *updates, struct yardstick yardstick, size_t *found, struct error *err);
