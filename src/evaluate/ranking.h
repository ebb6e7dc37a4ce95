/* How a model ranks one class's own examples among the others, and what follows from that. */
#pragma once

#include "base/json.h"

enum truth { OWN, OTHERS, TRUTHS };

/* The examples of one bin, as histogram.h has them. */
struct rank {
    double bin, count[TRUTHS];
    double above[TRUTHS]; /* In higher bins. */
};

struct ranking {
    struct rank *ranks; /* From the highest bin down. Release with free(). */
    size_t count;
    double all[TRUTHS];
};

/* From the histograms in a list of scores. It is empty on failure. */
bool ranking_read(struct ranking *self, const json_t *sites, size_t label, struct error *err);

/* The place of the highest bin that is not above this probability; or of the last. */
size_t ranking_find(const struct ranking *self, double probability);

/* Of all examples down to this bin. */
static inline double rank_precision(const struct rank *rank)
{
    const double own = rank->above[OWN] + rank->count[OWN];
    return own / (own + rank->above[OTHERS] + rank->count[OTHERS]);
}

struct areas {
    double auc, average_precision;
};

/* Examples in one bin are tied. If the bins are wide, an area is NaN where their true order could
 * put it more than 0.002 off. */
struct areas ranking_areas(const struct ranking *self, bool has_wide_bins);

/* The probability that gives the greatest sum of sensitivity and specificity (Youden's index):
 * midway between two bins. NaN if none does better than chance. */
double ranking_threshold(const struct ranking *self);

/* {roc, precision_recall, calibration}, each as a list of x and a list of y. */
json_t *ranking_curves(const struct ranking *self);
