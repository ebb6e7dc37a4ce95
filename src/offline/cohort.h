/* The sum of the sites' censuses, as fedavg_data(1) describes its statistics. */
#pragma once

#include "checkpoint/checkpoint.h"

/* Counts beside those of census.h: the sites whose data have groups; and before the name of any
 * other, a 1 for each id that has withheld it, and one more for the sum. */
#define GROUPED_COUNT "grouped"
#define WITHHELD_PREFIX "withheld/"

/* Makes zeros of each vector in which a tally is of some people, but fewer than `least`. The other
 * tallies would give that one away. An `id` of `sites` stands for the sum. */
bool census_withhold(struct checkpoint *counts, int64_t least, int64_t id, int64_t sites,
                     struct error *err);

struct cohort {
    struct checkpoint *total; /* It gains the sums over the splits. */
    const json_t *classes;
    bool shows[2]; /* People, and examples. */
    double noise;  /* The deviation of each count's. */
};

/* {splits, intensities, withheld} */
json_t *cohort_describe(struct cohort self, struct error *err);
