/* A Poisson bootstrap of people, as sums that add up over sites.
 *
 * Each replicate gives each person a weight, and has the weighted counts of each class. An area
 * under a curve is no sum, so it goes by each case's first-order part in it (DeLong et al., 1988),
 * which takes the ranking of all sites' cases. The first replicate weighs everyone as 1. */
#pragma once

#include "evaluate/cases.h"
#include "evaluate/ranking.h"

enum { REPLICATES = 1 + 400, MAX_RESAMPLED_CLASSES = 64 };

/* The sums are a row of replicates for all cases, and then these rows for each class. The second
 * two are of cases at or above a threshold, and the parts are in units of 1e-9. */
enum row { PRESENT, PREDICTED, RIGHT, ABOVE, FOUND, AUC_PARTS, PRECISION_PARTS, ROWS };

static inline size_t resampled_count(size_t classes)
{
    return (1 + ROWS * classes) * REPLICATES;
}

static inline size_t row_start(size_t label, enum row row)
{
    return resampled_count(label) + row * (size_t)REPLICATES;
}

static const double part_unit = 1e-9;

/* Adds to the sums, and leaves whole numbers. Both lists have an item for each class. The weights
 * follow from the site's id, people and truths, so that every model meets the same. */
bool resample(const struct cases *cases, int64_t site, const struct ranking *rankings,
              const double *thresholds, double *sums, struct error *err);
