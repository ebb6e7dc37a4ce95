/* A classifier's figures, from its counts. Counts add up, so sites' figures can be pooled exactly.
 */
#pragma once

#include "base/json.h"
#include "base/metrics.h"
#include "evaluate/ranking.h"

/* In scores: a list with the clinical figures of each class. */
#define PER_CLASS_KEY "per_class"

struct class_counts {
    size_t present, predicted, right;
    struct areas areas; /* Against all other classes. NaN unless both sides have images. */
};

static inline void class_counts_add(struct class_counts *counts, bool is_present, bool is_predicted)
{
    counts->present += is_present;
    counts->predicted += is_predicted;
    counts->right += is_present && is_predicted;
}

struct two_by_two {
    double all, present, predicted, right;
};

struct share {
    double part, whole;
};

enum rate { SENSITIVITY, SPECIFICITY, PPV, NPV, RATES };
struct share rate_of(enum rate rate, struct two_by_two counts);

/* An object with each of them. One that is of no example is null. */
json_t *rates_describe(struct two_by_two counts);

struct class_scores {
    struct metrics metrics;
    size_t classes;
    struct class_counts *counts;
    size_t *confusion;  /* [true class][predicted class], or NULL. */
    bool is_multilabel; /* Then there is no accuracy. */
};

/* Release whether it succeeds or not. */
bool class_scores_create(struct class_scores *self, size_t classes, bool with_confusion,
                         struct error *err);
void class_scores_release(struct class_scores *self);

/* Creates them as the sum of what class_scores_describe() gave, but for the areas. */
bool class_scores_read(struct class_scores *self, const json_t *descriptions, struct error *err);

/* The fields that fedavg_eval(1) lists. Without any image, each figure is null. */
json_t *class_scores_describe(const struct class_scores *self, const json_t *names,
                              struct error *err);

/* The same with these histograms, from which it takes the areas; see ranking_areas(). */
json_t *class_scores_with_histograms(struct class_scores *self, const json_t *names,
                                     json_t *histograms, bool has_wide_bins, struct error *err);

/* Those of a description, as a new list. */
json_t *class_names_of(const json_t *description, struct error *err);

/* Describes the union of the images behind several descriptions, of one list of classes.
 * Its areas are null unless each has its histograms. */
json_t *class_scores_merge(const json_t *descriptions, struct error *err);

/* Whether a class occurs but is never predicted, or R2 is below 0. `text` then says so. */
bool class_scores_find_warning(const json_t *description, char *text, size_t size);
