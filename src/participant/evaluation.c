#include "participant/evaluation.h"

#include <string.h>

#include "base/clock.h"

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

/* Gives NULL for metrics that are of an earlier model. */
static bool read_metrics(const struct chain *chain, const char *name, json_t **metrics,
                         struct error *err)
{
    const struct run *run = chain->run;
    if (store_load_record(run, name, metrics, err) == LOAD_FAILED)
        return false;
    if (strcmp(json_text_at(*metrics, "model_" CHECKSUM_KEY), run->parent) != 0 &&
        !chain_is_behind(chain, json_number_at(*metrics, "round"))) {
        json_decref(*metrics);
        *metrics = NULL;
    }
    return true;
}

static json_t *measure_global_model(struct evaluation *self, enum evaluation_data data,
                                    struct error *err)
{
    const struct run *run = self->chain->run;
    const int64_t owner = chain_owner(self->chain->waiter->options);
    json_t *scores = evaluate(self, self->chain->current.model, data, err);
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

/* If this round has the metrics of another model, the run has gone back and come out differently. A
 * best model of this round or a later one is then no longer part of it. */
static bool keep_if_best(const struct chain *chain, const char *metrics_name, double accuracy,
                         struct error *err)
{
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
    const bool better =
        !best || abandoned || accuracy > checkpoint_number(best, "validation_accuracy", -1);
    checkpoint_destroy(best);
    if (abandoned)
        emit(run->events, EVENT_WARNING,
             BEST_FILE " was from before the rollback, and is now the best from %s on",
             schedule_describe(&run->schedule, run->round - 1).text);
    if (!better)
        return true;
    struct checkpoint copy = *chain->current.model; /* Shares the tensors. */
    copy.metadata = json_object();
    const bool kept =
        checkpoint_copy_metadata(&copy, chain->current.model, err) &&
        checkpoint_set_number(&copy, "validation_accuracy", accuracy, err) &&
        safetensors_publish(chain->run->storage, BEST_FILE, &copy, PUT_REPLACE, NULL, err);
    json_decref(copy.metadata);
    return kept;
}

static bool publish_validation(struct evaluation *self, const char *name, struct error *err)
{
    const struct run *run = self->chain->run;
    json_t *metrics = measure_global_model(self, ON_VALIDATION, err);
    const double accuracy = json_number_at(metrics, "accuracy");
    /* The metrics go last: they are the sign that all of this has been done. */
    const bool published = metrics && keep_if_best(self->chain, name, accuracy, err) &&
                           store_publish_record(run, name, metrics, PUT_REPLACE, err);
    if (published)
        emit(run->events, EVENT_EVALUATED,
             "epoch %zu/%zu combined: validation loss %s, accuracy %.1f%%", epochs_done(run),
             run->schedule.epochs, json_figure(metrics, "loss", 1, 3).text, 100 * accuracy);
    json_decref(metrics);
    return published;
}

bool evaluate_global_model(struct evaluation *self, struct error *err)
{
    const struct run *run = self->chain->run;
    if (!self->trainer->has_validation_data || !self->chain->waiter->options->scheme->aggregates ||
        epochs_done(run) == 0)
        return true;
    const struct file_name name = file_name(METRICS_PATTERN, run->round - 1);
    json_t *metrics;
    if (!read_metrics(self->chain, name.text, &metrics, err))
        return false;
    const bool done = metrics != NULL;
    json_decref(metrics);
    return done || publish_validation(self, name.text, err);
}

struct final_test {
    struct evaluation *evaluation;
    struct file_name name;
    json_t *metrics;
};

static bool final_test_is_done(void *context, bool *done, struct error *err)
{
    struct final_test *test = context;
    bool read = read_metrics(test->evaluation->chain, test->name.text, &test->metrics, err);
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
