/* What a final classifier gets beyond its scores: curves, thresholds and intervals, by example and
 * by person. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "evaluate/cases.h"

/* Lists of sites' scores, with their histograms. */
struct evidence {
    json_t *sites;
    json_t *validation; /* To choose the thresholds on. It may be empty. */
};

/* Each site's scores by person, as a new list. It is empty unless all have them. */
json_t *scores_per_person(const json_t *sites);

/* Adds those by person to a site's scores, if its cases have people. */
bool clinical_score_people(const struct cases *cases, json_t *scores, struct error *err);

/* Whether the sites can resample. */
bool clinical_is_resampled(struct evidence evidence);

/* Adds a site's resampled sums to the counts. */
bool clinical_resample(const struct cases *cases, int64_t site, struct evidence evidence,
                       struct checkpoint *counts, struct error *err);

/* Completes the pooled scores, from the sum of all those counts. If that is NULL, they get only
 * their curves. */
bool clinical_complete(json_t *pooled, struct evidence evidence, const struct checkpoint *total,
                       struct error *err);

/* Both steps, for the scores of a single site. `validation` may be NULL. */
bool clinical_complete_alone(json_t *scores, json_t *validation, const struct cases *cases,
                             int64_t site, struct error *err);

/* Completes the pooled scores of sites that have each done that. */
bool clinical_pool(json_t *pooled, const json_t *sites, struct error *err);

/* Takes out what only pooling needs, by person too. Accepts NULL. */
void scores_drop_histograms(json_t *scores);
