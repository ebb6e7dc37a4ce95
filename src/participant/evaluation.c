#include "participant/evaluation.h"

#include <string.h>

#include "base/clock.h"
#include "participant/figures.h"

json_t *evaluate(struct evaluation *self, const struct checkpoint *model, enum evaluation_data data,
                 struct error *err)
{
    double mark = clock_seconds();
    json_t *metrics = self->trainer->evaluate(self->trainer->context, model, data, err);
    self->seconds += clock_lap(&mark);
    return metrics;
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
    return true;
}

bool validation_read(const struct chain *chain, json_t **metrics, struct error *err)
{
    const struct run *run = chain->run;
    *metrics = NULL;
    return epochs_done(run) == 0 ||
           metrics_read(chain, file_name(METRICS_PATTERN, run->round - 1).text, metrics, err);
}

json_t *metrics_label(const struct chain *chain, json_t *scores, enum evaluation_data data,
                      struct error *err)
{
    const struct run *run = chain->run;
    const int64_t owner = chain_owner(chain->waiter->options);
    if (!scores)
        return NULL;
    json_t *metrics = json_pack("{sI sI ss ss}", "round", (json_int_t)run->round - 1, "epoch",
                                (json_int_t)epochs_done(run), "model_" CHECKSUM_KEY, run->parent,
                                "data", data == ON_TEST ? "test" : "validation");
    if (json_object_update_new(metrics, scores) == 0 &&
        (owner < 0 || json_object_set_new(metrics, "worker", json_integer(owner)) == 0))
        return metrics;
    json_decref(metrics);
    error_set_memory(err);
    return NULL;
}

/* An external trainer has no test data, and may have no figures at all. */
static json_t *measure_global_model(struct evaluation *self, enum evaluation_data data,
                                    struct error *err)
{
    const struct trainer *trainer = self->trainer;
    if (trainer->is_external)
        data = ON_VALIDATION;
    json_t *scores = trainer->evaluate ? evaluate(self, self->chain->current.model, data, err)
                                       : json_or_fail(json_object(), err);
    return metrics_label(self->chain, scores, data, err);
}

/* If this round has the metrics of another model, the run has gone back and come out differently. A
 * best model of this round or a later one is then no longer part of it. */
static bool keep_if_best(const struct chain *chain, const char *metrics_name, double figure,
                         bool *is_best, struct error *err)
{
    const struct config *config = chain->waiter->options->config;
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
    const bool abandoned =
        best && has_forked && checkpoint_number(best, "round", -1) >= (double)run->round - 1;
    *is_best = is_better(config, figure,
                         best && !abandoned ? checkpoint_number(best, key.text, NAN) : NAN);
    checkpoint_destroy(best);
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

static void announce_validation(const struct run *run, json_t *metrics, bool is_best)
{
    const size_t sites = json_array_size(json_object_get(metrics, "sites"));
    char text[512] = "";
    if (sites > 0) {
        figures_describe(metrics, text, sizeof text);
        append_text(text, sizeof text, ", on %" PRId64 " samples at %zu site%s%s",
                    json_integer_at(metrics, "samples"), sites, sites == 1 ? "" : "s",
                    is_best ? "; the best so far" : "");
    } else {
        append_text(text, sizeof text, "loss %s, accuracy %.1f%%",
                    json_figure(metrics, "loss", 1, 3).text,
                    100 * json_number_at(metrics, "accuracy"));
    }
    emit(run->events, EVENT_EVALUATED, "epoch %zu/%zu combined: validation %s", epochs_done(run),
         run->schedule.epochs, text);
}

bool validation_publish(const struct chain *chain, json_t *metrics, struct error *err)
{
    const struct run *run = chain->run;
    const struct file_name name = file_name(METRICS_PATTERN, run->round - 1);
    const double figure = deciding_figure(chain->waiter->options->config, metrics);
    bool is_best;
    /* The metrics go last: they are the sign that all of this has been done. */
    if (!keep_if_best(chain, name.text, figure, &is_best, err) ||
        !store_publish_record(run, name.text, metrics, PUT_REPLACE, err))
        return false;
    announce_validation(run, metrics, is_best);
    return true;
}

bool evaluate_global_model(struct evaluation *self, struct error *err)
{
    json_t *metrics;
    if (!self->trainer->has_validation_data || !self->chain->waiter->options->scheme->aggregates ||
        epochs_done(self->chain->run) == 0)
        return true;
    if (!validation_read(self->chain, &metrics, err))
        return false;
    const bool done = metrics || ((metrics = measure_global_model(self, ON_VALIDATION, err)) &&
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
    if (!evaluate_global_model(test->evaluation, err))
        return false;
    test->metrics = measure_global_model(test->evaluation, ON_TEST, err);
    return test->metrics &&
           store_publish_record(chain->run, test->name.text, test->metrics, PUT_REPLACE, err);
}

json_t *evaluate_final_model(struct evaluation *self, struct error *err)
{
    struct final_test test = {self, final_metrics_name(chain_owner(self->chain->waiter->options))};
    const struct leader_task task = {"test the final model", "metrics_", final_test_is_done,
                                     run_final_test, &test};
    if (run_once(self->chain->waiter, &task, err))
        return test.metrics;
    json_decref(test.metrics);
    return NULL;
}
