/* A site's scores as whole numbers that add up, so that under masks only their sum is seen. */
#pragma once

#include "evaluate/evaluation.h"

/* In a global model's metadata: some site has scores to send in this way. */
#define MASKED_SCORES_KEY "masked_scores"

/* Adds them to `counts`, under names for this kind of data. `scores` may be NULL. */
bool scores_to_counts(json_t *scores, enum evaluation_data which, const struct config *config,
                      struct checkpoint *counts, struct error *err);

/* What scores_pool() would give, but that `sites` has only their ids, and that the histograms are
 * there; or NULL if there are none. */
bool scores_from_counts(const struct run *run, const struct checkpoint *counts,
                        enum evaluation_data which, json_t **pooled, struct error *err);
