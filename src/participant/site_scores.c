#include "participant/site_scores.h"

#include <string.h>

#include "participant/figures.h"
#include "participant/pooling.h"

static bool check_deciding(struct evaluation *self, const json_t *figures, struct error *err)
{
    const struct config *config = self->chain->waiter->options->config;
    if (config->target_accuracy != UNSET && !json_object_get(figures, "accuracy"))
        return fail_usage(err, "target_accuracy needs the evaluation to give 'accuracy'");
    const json_t *deciding = json_object_get(figures, config->best_by);
    if (json_is_null(deciding))
        emit(self->chain->run->events, EVENT_WARNING,
             "validation %s is not finite at this site, so the other sites decide",
             config->best_by);
    if (deciding)
        return true;
    const char *advice = "set best_by to a figure that it gives, such as loss";
    if (config->patience != UNSET || strcmp(config->best_by, "accuracy") != 0)
        return fail_usage(err, "best_by is '%s', which the evaluation does not give; %s",
                          config->best_by, advice);
    if (!self->has_warned)
        emit(self->chain->run->events, EVENT_WARNING,
             "the evaluation gives no accuracy, so there will be no " BEST_FILE "; %s", advice);
    self->has_warned = true;
    return true;
}

json_t *site_scores_take(struct evaluation *self, struct scoring scoring, struct error *err)
{
    heartbeat_report(self->chain->waiter->heartbeat,
                     scoring.data == ON_TEST ? "testing" : "evaluating", NULL);
    json_t *figures = evaluate(self, scoring, err),
           *scores = figures && (!self->trainer->is_external || check_deciding(self, figures, err))
                         ? scores_of_site(scoring.id, figures, err)
                         : NULL;
    json_decref(figures);
    return scores;
}

bool site_scores_publish(struct evaluation *self, json_t *sites, struct error *err)
{
    json_t *metrics = NULL;
    if (json_array_size(sites) == 0 || !sites_evaluate(self->chain))
        return true;
    if (!validation_read(self->chain, &metrics, err))
        return false;
    const bool published =
        metrics || ((metrics = metrics_label(
                         self->chain, scores_pool(sites, self->chain->waiter->options->config, err),
                         ON_VALIDATION, err)) &&
                    validation_publish(self->chain, metrics, err));
    json_decref(metrics);
    return published;
}
