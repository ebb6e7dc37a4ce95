/* Histograms of the probabilities that a model gives one class, from which sites' AUC is pooled.
 * Bins are even in the logit, and so narrow that they part the scores of a barely trained model.
 * A histogram is a text with "gap:count " for each bin in use; a gap is from the bin before, or 0.
 */
#pragma once

#include "base/json.h"
#include "base/size.h"

/* In a site's scores: for each class, the histograms of its own images and of all others. */
#define HISTOGRAMS_KEY "score_histograms"

int32_t histogram_bin(double probability);

/* Sorts the bins, of which there is one for each image. The result has at most 1024, and so an AUC
 * from two histograms is within 0.002 of the exact one. NULL if memory is short. */
json_t *histogram_of(int32_t *bins, size_t count);

/* One class's over all these sites; NaN unless their histograms hold just so many images. */
bool histograms_auc(const json_t *sites, size_t label, size_t own, size_t others, double *auc,
                    struct error *err);

/* Masks need the same bins at every site: so many for a class's own images, and then for all
 * others. */
static inline size_t dense_bins(size_t classes)
{
    return min_size(1 << 15, (1 << 19) / max_size(classes, 1));
}

bool histograms_to_dense(const json_t *site, size_t label, double *dense, size_t bins,
                         struct error *err);

/* NaN if so many images share a bin that it could be more than 0.002 off. */
double dense_auc(const double *dense, size_t bins);
