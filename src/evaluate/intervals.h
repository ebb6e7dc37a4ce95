/* 95% intervals of a classifier's figures, and of their differences, from resampling.h's sums.
 *
 * An interval is Wilson's, for as many examples as would give the replicates' variance (the
 * effective sample size). So it stays within 0 and 1, and a figure of just 0 or 1 has one too. */
#pragma once

#include "base/json.h"

#define INTERVALS_KEY "intervals"

/* In scores: the sums, as a text of numbers. */
#define RESAMPLED_KEY "resampled"

/* Gives the scores their intervals and the sums; and each class that has a `threshold`, its figures
 * there. The areas get none unless the sums were all made against their ranking. */
bool intervals_add(json_t *scores, const double *sums, bool knows_ranking, struct error *err);

/* Adds those of the scores to the sums. False if it has none for so many classes. */
bool resampled_read(const json_t *scores, size_t classes, double *sums);

/* The first's figures less the second's, laid out as they are. They have intervals if both models
 * were scored on the same people. */
json_t *scores_difference(const json_t *first, const json_t *second, struct error *err);
