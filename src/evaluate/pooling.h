/* From the scores of single sites to those of the run. */
#pragma once

#include "base/json.h"
#include "checkpoint/checkpoint.h"
#include "config/config.h"
#include "evaluate/cases.h"
#include "evaluate/figures.h"

/* A validation set with fewer is warned of. */
enum { FEW_SAMPLES = 50 };

/* The names of so many classes: the model's or the config's, or else their numbers. */
json_t *class_names_for(const struct checkpoint *model, const struct config *config, size_t count,
                        struct error *err);

/* Refuses a best_by that cannot be pooled over so many classes. */
bool check_can_pool(const struct config *config, size_t classes, struct error *err);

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

/* How many of those have a part in the figures. */
size_t scoring_sites(const json_t *metrics);

/* What a metrics file rests on: "1000 examples", or "360 examples at 2 of 3 sites". */
struct name scores_basis(const json_t *metrics, const struct config *config);

/* A trainer's scores as a site hands them in: under its id, with `samples`, and not too large. */
json_t *scores_of_site(int64_t id, json_t *scores, struct error *err);

/* Their numbers alone. NULL if memory is short. */
json_t *scores_brief(json_t *scores);

/* Takes at least one site's, and lists them under `sites`. Counts or sums are added up where all
 * have them, and otherwise each figure is the mean, weighted by samples, and named as below. */
json_t *scores_pool(json_t *sites, const struct config *config, struct error *err);

/* Adds those means of the sites' figures that their pooled counts do not give. */
bool scores_add_means(json_t *pooled, json_t *means, const struct config *config);

/* Those that have withheld nothing, as a new list. */
json_t *whole_scores(const json_t *sites);

/* Renames each mean of the sites' that would pass for the figure of their joined data, which stored
 * metrics may have. Accepts NULL. False if memory is short. */
bool scores_name_means(json_t *metrics, const struct config *config);
