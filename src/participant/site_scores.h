/* Federated evaluation: each site scores a global model on its own data, and only figures travel.
 * They go with its next update; the last model has a pass of its own. */
#pragma once

#include "participant/evaluation.h"

/* Whether the run goes by such scores, and not by those of one worker on common data. */
bool sites_evaluate(const struct chain *chain);

/* This site's figures for the current global model, which the trainer must hold. */
json_t *site_scores_take(struct evaluation *self, struct error *err);

/* Publishes the mean of the sites' figures as that model's validation metrics, unless it has some.
 */
bool site_scores_publish(struct evaluation *self, json_t *sites, struct error *err);

/* Hands in this site's figures for the final model, and waits for the others that are still there.
 * Gives the final metrics, which are empty if the trainer cannot evaluate. */
json_t *site_scores_finish(struct evaluation *self, struct error *err);
