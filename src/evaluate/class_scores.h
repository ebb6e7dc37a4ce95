/* A classifier's figures, from its counts. Counts add up, so sites' figures can be pooled exactly.
 */
#pragma once

#include "base/json.h"
#include "base/metrics.h"

struct class_counts {
    size_t present, predicted, right;
    double auc; /* Against all other classes. NaN unless both sides have images. */
};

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

/* Creates them as the sum of what class_scores_describe() gave, but for the AUC. */
bool class_scores_read(struct class_scores *self, const json_t *descriptions, struct error *err);

/* The fields that fedavg_eval(1) lists. Without any image, each figure is null. */
json_t *class_scores_describe(const struct class_scores *self, const json_t *names,
                              struct error *err);

/* The same for the union of the images behind several such descriptions, of one list of classes.
 * Their AUC is null unless each has its histograms. */
json_t *class_scores_merge(const json_t *descriptions, struct error *err);

/* Whether a class occurs but is never predicted, or R2 is below 0. `text` then says so. */
bool class_scores_find_warning(const json_t *description, char *text, size_t size);
