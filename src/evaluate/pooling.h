/* From the scores of single sites to those of the run. */
#pragma once

#include "base/json.h"
#include "config/config.h"

/* A validation set with fewer is warned of. */
enum { FEW_SAMPLES = 50 };

/* Scores travel in the header of each update. With more classes they have neither a confusion
 * matrix nor histograms. */
enum { MAX_SENT_CLASSES = 256 };

/* Refuses a best_by that cannot be pooled over so many classes. */
bool check_can_pool(const struct config *config, size_t classes, struct error *err);

/* How many images, or other samples, they are of. */
static inline int64_t scores_count(const json_t *scores)
{
    return json_integer_at(scores, json_object_get(scores, "samples") ? "samples" : "pictures");
}

/* What people are told that those are. */
static inline const char *scores_unit(const json_t *scores)
{
    return json_object_get(scores, "pictures") ? "examples" : "samples";
}

/* The task's scores on no example at all. */
json_t *scores_of_nothing(enum task task, struct error *err);

/* Of an entry of `sites`. Under masks it has an id and nothing else. */
static inline bool site_has_scores(const json_t *site)
{
    return json_object_size(site) > 1;
}

/* What a metrics file rests on: "1000 examples", or "360 examples at 2 of 3 sites". */
struct name scores_basis(const json_t *metrics, const struct config *config);

/* A trainer's scores as a site hands them in: under its id, with `samples`, and not too large. */
json_t *scores_of_site(int64_t id, json_t *scores, struct error *err);

/* Their numbers alone. NULL if memory is short. */
json_t *scores_brief(json_t *scores);

/* Takes at least one site's, and lists them under `sites`. Counts or sums are added up where all
 * have them, and otherwise each figure is the mean, weighted by samples, and named as below. */
json_t *scores_pool(json_t *sites, const struct config *config, struct error *err);

/* Renames each mean of the sites' that would pass for the figure of their joined data, which stored
 * metrics may have. Accepts NULL. False if memory is short. */
bool scores_name_means(json_t *metrics, const struct config *config);
