/* Federated evaluation: each site scores a global model on its own data. The figures go with
 * its next update; the last model has a pass of its own, in final_scores.h. */
#pragma once

#include "evaluate/evaluation.h"
#include "federation/aggregation.h"

static inline bool trainer_validates(const struct trainer *trainer, const struct config *config)
{
    return trainer->evaluate &&
           (!trainer_has_test_data(trainer, config) || trainer->has_validation_data);
}

/* That site's figures for the current global model, which an external trainer must hold. */
json_t *site_scores_take(struct evaluation *self, struct scoring scoring, struct error *err);

/* Publishes the sites' pooled figures as that model's validation metrics, unless it has some. */
bool site_scores_publish(struct evaluation *self, const struct aggregation *round,
                         struct error *err);
