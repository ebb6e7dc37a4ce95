/* Histograms of the probabilities that a model gives one class, from which sites' rankings are
 * pooled. Bins are even in the logit, and so narrow that they part the scores of a barely trained
 * model. A histogram is a text with "gap:count " for each bin in use; a gap is from the bin before,
 * or 0. */
#pragma once

#include "base/json.h"
#include "base/memory.h"

/* In a site's scores: for each class, the histograms of its own examples and of all others. */
#define HISTOGRAMS_KEY "score_histograms"

static inline const json_t *histograms_of(const json_t *scores, size_t label)
{
    return json_array_get(json_object_get(scores, HISTOGRAMS_KEY), label);
}

int32_t histogram_bin(double probability);
double bin_probability(double bin);

/* Whether it holds a probability of just 0 or 1. */
bool is_certain_bin(double bin);

/* Sorts the bins, of which there is one for each example. Of many, it joins neighbours as far as
 * the areas under the curves stay within 0.002. NULL if memory is short. */
json_t *histogram_of(int32_t *bins, size_t count);

/* Starts as {text}, which may be NULL. */
struct histogram_reader {
    const char *text;
    double bin, count;
};

bool histogram_next(struct histogram_reader *reader);

/* Masks need the same bins at every site: so many wider ones for each histogram. */
static inline size_t dense_bins(size_t classes)
{
    return min_size(1 << 15, (1 << 19) / max_size(classes, 1));
}

void histogram_to_dense(const json_t *histogram, double *dense, size_t bins);
json_t *histogram_from_dense(const double *dense, size_t bins);
