#include "evaluate/site_scores.h"

#include <string.h>

#include "evaluate/clinical.h"
#include "evaluate/pooling.h"
#include "evaluate/score_counts.h"

static bool check_deciding(struct evaluation *self, const json_t *figures, struct error *err)
{
    const struct config *config = self->chain->run->config;
    if (config->target_accuracy != UNSET && !json_object_get(figures, "accuracy"))
        return fail_usage(err, "target_accuracy needs the evaluation to give 'accuracy'");
    const json_t *deciding = json_object_get(figures, config->best_by);
    if (json_is_null(deciding) && !json_object_get(figures, SMALL_CELLS_KEY))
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
           *scores = figures && (scoring.data == ON_TEST ||
                                 trainer_has_test_data(self->trainer, self->chain->run->config) ||
                                 check_deciding(self, figures, err))
                         ? scores_of_site(scoring.id, figures, err)
                         : NULL;
    json_decref(figures);
    return scores;
}

/* Gives NULL if no update had any. */
static bool pool(const struct aggregation *round, json_t **pooled, struct error *err)
{
    const struct run *run = round->chain->run;
    json_t *sites = json_array(), *entry;
    size_t index;
    json_array_foreach (round->arrived, index, entry)
        if (scores_are_usable(json_object_get(entry, "scores"), json_integer_at(entry, "worker")))
            sites = json_appended(sites, json_incref(json_object_get(entry, "scores")));
    bool done = json_or_fail(sites, err) != NULL;
    if (json_array_size(sites) > 0)
        done = (*pooled = scores_pool(sites, run->config, err)) != NULL;
    else if (done && round->intake.counts)
        done = scores_from_counts(run, round->intake.counts, ON_VALIDATION, pooled, err);
    scores_drop_histograms(*pooled);
    json_decref(sites);
    return done;
}

bool site_scores_publish(struct evaluation *self, const struct aggregation *round,
                         struct error *err)
{
    json_t *pooled = NULL, *metrics = NULL;
    bool published =
        !sites_evaluate(self->chain) ||
        (pool(round, &pooled, err) && (!pooled || validation_read(self->chain, &metrics, err)));
    if (published && pooled && !metrics)
        published =
            (metrics = metrics_label(self->chain, json_incref(pooled), ON_VALIDATION, err)) &&
            validation_publish(self->chain, metrics, err);
    json_decref(pooled);
    json_decref(metrics);
    return published;
}
