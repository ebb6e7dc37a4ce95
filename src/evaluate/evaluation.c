#include "evaluate/evaluation.h"

#include <string.h>

#include "base/clock.h"
#include "evaluate/clinical.h"
#include "evaluate/figures.h"
#include "evaluate/pooling.h"
#include "evaluate/small_cells.h"
#include "update/update.h"

bool sites_evaluate(const struct chain *chain)
{
    const struct federation_options *options = chain->options;
    /* Only a worker that has the run's common data can say what the classes are. */
    return options->scheme->aggregates &&
           ((chain->run->rules & (RULE_POOLED_SCORES | RULE_SITE_EVALUATION)) ||
            config_personalizes(options->config) ||
            !(options->config->is_simulation || *checkpoint_text(chain->current.model, "classes")));
}

static void check_size(struct evaluation *self, const json_t *scores)
{
    const int64_t samples = scores_count(scores);
    const char *unit = scores_unit(scores);
    const bool is_external = self->trainer->is_external;
    if (!self->has_checked_size && samples > 0 && samples < FEW_SAMPLES)
        emit(self->chain->run->events, EVENT_WARNING,
             "validation has only %" PRId64 " %.*s here, so its figures are mostly chance%s",
             samples, (int)strlen(unit) - (samples == 1), unit,
             is_external ? "" : "; a new run can have a larger validation_fraction or val/");
    self->has_checked_size = true;
}

static bool withhold(struct evaluation *self, struct scoring scoring, json_t *scores,
                     struct error *err)
{
    const struct config *config = self->chain->run->config;
    if (trainer_has_common_data(self->trainer, config) || config->num_partitions == 1 ||
        config_withholds_scores(config) || (config_masks_scores(config) && !scoring.is_open))
        return true;
    if (!withhold_small_cells(scores, scoring.cases, (size_t)config->min_cell, err))
        return false;
    if (!json_object_get(scores, SMALL_CELLS_KEY))
        return true;
    cases_release(scoring.cases);
    if (!self->has_withheld[scoring.data])
        emit(self->chain->run->events, EVENT_WARNING,
             "%s%s data here %s fewer people than min_cell, %" PRId64 ", so this site withholds %s",
             scores_count(scores) > 0 ? "a class of the " : "the ", data_name(scoring.data),
             scores_count(scores) > 0 ? "has" : "have", config->min_cell,
             scores_count(scores) > 0 ? "all their figures but accuracy and loss"
                                      : "their figures");
    self->has_withheld[scoring.data] = true;
    return true;
}

json_t *evaluate(struct evaluation *self, struct scoring scoring, struct error *err)
{
    const struct config *config = self->chain->run->config;
    const bool is_final = scoring.cases != NULL;
    struct cases cases = {0};
    if (!is_final && !trainer_has_common_data(self->trainer, config))
        scoring.cases = &cases;
    double mark = clock_seconds();
    json_t *scores = self->trainer->evaluate(self->trainer->context, scoring, err);
    self->seconds += clock_lap(&mark);
    if (scores && scoring.data == ON_VALIDATION && !config->is_simulation)
        check_size(self, scores);
    const bool done = scores && withhold(self, scoring, scores, err) &&
                      (!is_final || clinical_score_people(scoring.cases, scores, err));
    cases_release(&cases);
    return json_keep_if(scores, done);
}

json_t *evaluate_in_full(struct evaluation *self, struct scoring scoring, struct error *err)
{
    const struct trainer *trainer = self->trainer;
    const bool is_common = trainer_has_common_data(trainer, self->chain->run->config);
    struct cases cases = {0}, others = {0};
    scoring.cases = &cases;
    json_t *scores = evaluate(self, scoring, err), *validation = NULL;
    const bool chooses = scores && cases.probabilities && scoring.data == ON_TEST &&
                         (trainer->has_validation_data || trainer->tests);
    if (chooses)
        validation = evaluate(
            self, (struct scoring){scoring.id, scoring.model, ON_VALIDATION, &others}, err);
    const bool done =
        scores && (validation || !chooses) &&
        clinical_complete_alone(scores, validation, &cases, is_common ? 0 : scoring.id, err);
    if (is_common)
        scores_drop_histograms(scores);
    json_decref(validation);
    cases_release(&others);
    cases_release(&cases);
    return json_keep_if(scores, done);
}

static size_t epochs_done(const struct run *run)
{
    return run->round > 0 ? schedule_epoch_ended(&run->schedule, (size_t)run->round - 1) : 0;
}

enum load_result scores_load(const struct chain *chain, const char *name, json_t **scores,
                             struct error *err)
{
    enum load_result result = LOAD_STALE;
    *scores = NULL;
    while (result == LOAD_STALE && check_cancelled(chain->waiter->heartbeat, err))
        result = store_load_record(chain->run, name, scores, err);
    return result;
}

bool metrics_read(const struct chain *chain, const char *name, json_t **metrics, struct error *err)
{
    const struct run *run = chain->run;
    const enum load_result result = scores_load(chain, name, metrics, err);
    if (result != LOAD_OK)
        return result == LOAD_ABSENT;
    if (strcmp(json_text_at(*metrics, "model_" CHECKSUM_KEY), run->parent) != 0 &&
        !chain_is_behind(chain, json_number_at(*metrics, "round"))) {
        json_decref(*metrics);
        *metrics = NULL;
    }
    return scores_name_means(*metrics, chain->run->config) || fail_memory(err);
}

bool validation_read(const struct chain *chain, json_t **metrics, struct error *err)
{
    const struct run *run = chain->run;
    *metrics = NULL;
    return epochs_done(run) == 0 ||
           metrics_read(chain, file_name(METRICS_PATTERN, run->round - 1).text, metrics, err);
}

/* Takes over the metrics. A name that they have already is the trainer's. */
static json_t *with_round_figures(json_t *metrics, const struct checkpoint *model,
                                  struct error *err)
{
    json_t *figures, *value;
    const char *name;
    if (!checkpoint_get_json(model, ROUND_FIGURES_KEY, &figures, err))
        return json_keep_if(metrics, false);
    json_object_foreach (figures, name, value)
        metrics = json_with(metrics,
                            name_of(json_object_get(metrics, name) ? "server_%s" : "%s", name).text,
                            json_incref(value));
    json_decref(figures);
    return metrics;
}

json_t *metrics_label(const struct chain *chain, json_t *scores, enum evaluation_data data,
                      struct error *err)
{
    const struct run *run = chain->run;
    if (!scores)
        return NULL;
    json_t *metrics = json_pack("{sI sI ss ss}", "round", (json_int_t)run->round - 1, "epoch",
                                (json_int_t)epochs_done(run), "model_" CHECKSUM_KEY, run->parent,
                                "data", data_name(data));
    metrics = json_keep_if(metrics, json_object_update_new(metrics, scores) == 0);
    metrics = with_round_figures(metrics, chain->current.model, err);
    if (run->config->privacy != PRIVACY_NONE) {
        const double epsilon = checkpoint_number(chain->current.model, EPSILON_KEY, 0);
        metrics = json_with(metrics, EPSILON_KEY, json_real(epsilon));
        metrics = json_with(metrics, DELTA_KEY, json_real(run->config->privacy_delta));
    }
    if (run->owner >= 0)
        metrics = json_with(metrics, "worker", json_integer(run->owner));
    return json_or_fail(metrics, err);
}

/* Says whose images they are on. */
static json_t *with_own_site(json_t *scores, int64_t id, struct error *err)
{
    json_t *site = scores_of_site(id, scores, err);
    scores = json_with(scores, "sites", json_pack("[o]", site ? scores_brief(site) : NULL));
    json_decref(site);
    return json_or_fail(scores, err);
}

/* An external trainer may have no test data, or no figures at all. */
static json_t *measure_global_model(struct evaluation *self, enum evaluation_data data,
                                    bool in_full, struct error *err)
{
    const struct trainer *trainer = self->trainer;
    const struct federation_options *options = self->chain->options;
    if (data == ON_TEST)
        data = trainer_final_data(trainer, options->config);
    const struct scoring scoring = {chain_owner(options), self->chain->current.model, data};
    json_t *scores = trainer->evaluate && !config_withholds_scores(options->config)
                         ? (in_full ? evaluate_in_full : evaluate)(self, scoring, err)
                         : json_or_fail(json_object(), err);
    if ((scores_count(scores) > 0 || json_object_get(scores, SMALL_CELLS_KEY)) &&
        !trainer_has_common_data(trainer, options->config))
        scores = with_own_site(scores, options->ids.first, err);
    return metrics_label(self->chain, scores, data, err);
}

/* An older run may have chosen its best model by a figure that is no yardstick for pooled ones: on
 * the leader's data alone, or the mean of the sites' AUC. */
static bool forget_unlike_figure(const struct chain *chain, int64_t round, double *figure,
                                 struct error *err)
{
    json_t *metrics;
    const enum load_result result =
        scores_load(chain, file_name(METRICS_PATTERN, round).text, &metrics, err);
    if ((metrics && !json_object_get(metrics, "sites")) ||
        (strcmp(chain->run->config->best_by, "auc") == 0 && has_mean_for_auc(metrics)))
        *figure = NAN;
    json_decref(metrics);
    return result == LOAD_OK || result == LOAD_ABSENT;
}

/* If this round has the metrics of another model, the run has gone back and come out differently. A
 * best model of this round or a later one is then no longer part of it. */
static bool keep_if_best(const struct chain *chain, const char *metrics_name, double figure,
                         bool *is_best, struct error *err)
{
    const struct config *config = chain->run->config;
    const struct name key = best_figure_key(config);
    const struct run *run = chain->run;
    json_t *earlier;
    if (store_load_record(run, metrics_name, &earlier, err) == LOAD_FAILED)
        return false;
    const bool has_forked =
        earlier && strcmp(json_text_at(earlier, "model_" CHECKSUM_KEY), run->parent) != 0;
    json_decref(earlier);
    struct checkpoint *best;
    if (store_verify(run, BEST_FILE, &best, err) == LOAD_FAILED)
        return false;
    const double best_round = best ? checkpoint_number(best, "round", -1) : -1;
    const bool abandoned = best && has_forked && best_round >= (double)run->round - 1;
    double to_beat = best && !abandoned ? checkpoint_number(best, key.text, NAN) : NAN;
    checkpoint_destroy(best);
    if (!isnan(to_beat) && run->rules & RULE_POOLED_SCORES &&
        !forget_unlike_figure(chain, (int64_t)best_round, &to_beat, err))
        return false;
    *is_best = is_better(config, figure, to_beat);
    if (abandoned)
        emit(run->events, EVENT_WARNING,
             BEST_FILE " was from before the rollback, and is now the best from %s on",
             schedule_describe(&run->schedule, run->round - 1).text);
    if (!*is_best)
        return true;
    struct checkpoint labelled = {.metadata = json_object()};
    bool kept = checkpoint_copy_metadata(&labelled, chain->current.model, err) &&
                checkpoint_set_number(&labelled, key.text, figure, err);
    if (run->rules & RULE_SITE_EVALUATION) { /* These lag a round, and would contradict it. */
        json_object_del(labelled.metadata, patience_key(config).text);
        json_object_del(labelled.metadata, STALE_EPOCHS_KEY);
    }
    kept = kept && chain_publish_copy(chain, BEST_FILE, labelled.metadata, err);
    json_decref(labelled.metadata);
    return kept;
}

static void announce_validation(const struct chain *chain, json_t *metrics, bool is_best)
{
    const struct run *run = chain->run;
    char text[512] = "";
    if (scores_count(metrics) == 0)
        return; /* Every site has said that it withholds them. */
    if (json_object_get(metrics, "pictures"))
        append_text(text, sizeof text, "loss %s, %s",
                    describe_number(json_number_or_nan(metrics, "loss"), 3).text,
                    describe_headline(metrics, 1).text);
    else
        figures_describe(metrics, text, sizeof text);
    append_text(text, sizeof text, ", on %s%s", scores_basis(metrics, chain->run->config).text,
                is_best && sites_evaluate(chain) ? "; the best so far" : "");
    emit(run->events, EVENT_EVALUATED, "epoch %zu/%zu combined: validation %s", epochs_done(run),
         run->schedule.epochs, text);
}

bool validation_publish(const struct chain *chain, json_t *metrics, struct error *err)
{
    const struct run *run = chain->run;
    const struct file_name name = file_name(METRICS_PATTERN, run->round - 1);
    const double figure = deciding_figure(chain->run->config, metrics);
    bool is_best;
    /* The metrics go last: they are the sign that all of this has been done. */
    if (!keep_if_best(chain, name.text, figure, &is_best, err) ||
        !store_publish_record(run, name.text, metrics, PUT_REPLACE, err))
        return false;
    announce_validation(chain, metrics, is_best);
    if (isnan(figure) && epochs_done(run) <= (size_t)run->config->local_epochs &&
        has_small_cells(metrics))
        emit(run->events, EVENT_WARNING,
             "the sites withhold their validation %s under min_cell, so there will be no " BEST_FILE
             "; a new run can hold out more, or set secure_aggregation",
             run->config->best_by);
    return true;
}

static bool publish_as_they_are(const struct chain *chain, json_t *metrics, struct error *err)
{
    const bool published =
        metrics &&
        store_publish_record(chain->run, file_name(METRICS_PATTERN, chain->run->round - 1).text,
                             metrics, PUT_REPLACE, err);
    json_decref(metrics);
    return published;
}

bool round_figures_publish(struct evaluation *self, struct error *err)
{
    const struct chain *chain = self->chain;
    const bool is_simulation = chain->run->config->is_simulation;
    json_t *metrics;
    if (!(is_simulation || *checkpoint_text(chain->current.model, ROUND_FIGURES_KEY)) ||
        !chain->options->scheme->aggregates || epochs_done(chain->run) == 0)
        return true;
    if (!validation_read(chain, &metrics, err))
        return false;
    if (metrics) {
        json_decref(metrics);
        return true;
    }
    /* No model is chosen as the best by its test figures. */
    return publish_as_they_are(chain,
                               is_simulation && !sites_evaluate(chain)
                                   ? measure_global_model(self, ON_TEST, false, err)
                                   : metrics_label(chain, json_or_fail(json_object(), err),
                                                   is_simulation ? ON_TEST : ON_VALIDATION, err),
                               err);
}

bool evaluate_global_model(struct evaluation *self, struct error *err)
{
    json_t *metrics;
    if (!self->trainer->has_validation_data || !self->chain->options->scheme->aggregates ||
        sites_evaluate(self->chain) || epochs_done(self->chain->run) == 0 ||
        config_withholds_scores(self->chain->run->config))
        return true;
    if (!validation_read(self->chain, &metrics, err))
        return false;
    const bool done =
        metrics || ((metrics = measure_global_model(self, ON_VALIDATION, false, err)) &&
                    validation_publish(self->chain, metrics, err));
    json_decref(metrics);
    return done;
}

struct final_test {
    struct evaluation *evaluation;
    struct file_name name;
    json_t *metrics;
};

static bool final_test_is_done(void *context, bool *done, struct error *err)
{
    struct final_test *test = context;
    bool read = metrics_read(test->evaluation->chain, test->name.text, &test->metrics, err);
    *done = test->metrics != NULL;
    return read;
}

static bool run_final_test(void *context, struct error *err)
{
    struct final_test *test = context;
    const struct chain *chain = test->evaluation->chain;
    heartbeat_report(chain->waiter->heartbeat, "testing", NULL);
    if (!evaluate_global_model(test->evaluation, err) ||
        !round_figures_publish(test->evaluation, err) ||
        (chain->run->config->is_simulation && !validation_read(chain, &test->metrics, err)))
        return false;
    if (!test->metrics)
        test->metrics = measure_global_model(test->evaluation, ON_TEST, true, err);
    return test->metrics &&
           store_publish_record(chain->run, test->name.text, test->metrics, PUT_REPLACE, err);
}

json_t *evaluate_final_model(struct evaluation *self, struct error *err)
{
    struct final_test test = {self, final_metrics_name(self->chain->run->owner)};
    const struct leader_task task = {"test the final model", "metrics_", final_test_is_done,
                                     run_final_test, &test};
    const bool done = run_once(self->chain->waiter, &task, err);
    return json_keep_if(test.metrics, done);
}
