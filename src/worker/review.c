/* Scoring models, and the files that say how they did. */
#include <string.h>

#include "base/clock.h"
#include "checkpoint/safetensors.h"
#include "federation/names.h"
#include "train/score.h"
#include "worker/internal.h"

static json_t *score(struct worker *worker, const struct images *images, struct error *err)
{
    double mark = clock_seconds();
    json_t *scores = score_images(worker->network, images, worker->description.classes,
                                  &worker->description.normalization, worker->stop, err);
    worker->scoring_seconds += clock_lap(&mark);
    return scores;
}

json_t *review_network(struct worker *worker, struct error *err)
{
    const struct images validation = site_validation(worker);
    return score(worker, &validation, err);
}

static const char *newest_checksum(const struct worker *worker)
{
    return checkpoint_text(federation_model(worker->federation), CHECKSUM_KEY);
}

static size_t epochs_done(const struct worker *worker)
{
    const struct timetable timetable = site_timetable(worker, worker->ids.first);
    int64_t round = federation_round(worker->federation);
    return round > 0 ? timetable_epoch_ended(&timetable, (size_t)round - 1) : 0;
}

/* Gives NULL for metrics that are of an earlier model. */
static bool read_metrics(struct worker *worker, const char *name, json_t **metrics,
                         struct error *err)
{
    if (!federation_read_record(worker->federation, name, metrics, err))
        return false;
    if (strcmp(json_text_at(*metrics, "model_" CHECKSUM_KEY), newest_checksum(worker)) != 0 &&
        json_integer_at(*metrics, "round") < federation_round(worker->federation)) {
        json_decref(*metrics);
        *metrics = NULL;
    }
    return true;
}

/* Takes over `scores`. */
static json_t *label_metrics(const struct worker *worker, const char *data, json_t *scores,
                             struct error *err)
{
    json_t *metrics =
        json_pack("{sI sI ss ss}", "round", (json_int_t)federation_round(worker->federation) - 1,
                  "epoch", (json_int_t)epochs_done(worker), "model_" CHECKSUM_KEY,
                  newest_checksum(worker), "data", data);
    if (scores && (json_object_update_new(metrics, scores) == 0 || fail_memory(err)))
        return metrics;
    json_decref(metrics);
    return NULL;
}

static bool keep_if_best(struct worker *worker, double accuracy, struct error *err)
{
    struct checkpoint *best;
    if (!federation_read_header(worker->federation, BEST_FILE, &best, err))
        return false;
    bool better = !best || accuracy > checkpoint_number(best, "validation_accuracy", -1);
    checkpoint_destroy(best);
    struct checkpoint copy = *federation_model(worker->federation); /* Shares the tensors. */
    copy.metadata = json_copy(copy.metadata);
    bool kept = !better || (checkpoint_set_number(&copy, "validation_accuracy", accuracy, err) &&
                            safetensors_publish(worker->directory, BEST_FILE, &copy,
                                                PUBLISH_REPLACE, NULL, err));
    json_decref(copy.metadata);
    return kept;
}

bool review_combined(struct worker *worker, struct error *err)
{
    if (worker->options.alone || epochs_done(worker) == 0 || site_validation(worker).count == 0)
        return true;
    const struct file_name name =
        file_name(METRICS_PATTERN, federation_round(worker->federation) - 1);
    json_t *metrics;
    bool reviewed = read_metrics(worker, name.text, &metrics, err);
    if (reviewed && !metrics) {
        state_dict_import(worker->network, federation_model(worker->federation));
        /* The metrics go last: they are the sign that all of this has been done. */
        reviewed =
            (metrics = label_metrics(worker, "validation", review_network(worker, err), err)) &&
            keep_if_best(worker, json_number_at(metrics, "accuracy"), err) &&
            federation_publish_record(worker->federation, name.text, metrics, err);
        if (reviewed)
            journal(worker, TONE_PLAIN,
                    "epoch %zu/%" PRId64 " combined: validation loss %.3f, accuracy %.1f%%",
                    epochs_done(worker), worker->config->num_epochs,
                    json_number_at(metrics, "loss"), 100 * json_number_at(metrics, "accuracy"));
    }
    json_decref(metrics);
    return reviewed;
}

struct final_test {
    struct worker *worker;
    struct file_name name;
    json_t *metrics;
};

static bool final_test_is_done(void *context, bool *done, struct error *err)
{
    struct final_test *test = context;
    bool read = read_metrics(test->worker, test->name.text, &test->metrics, err);
    *done = test->metrics != NULL;
    return read;
}

static json_t *score_test_set(struct worker *worker, struct error *err)
{
    const struct dataset_index *dataset = worker->site.dataset;
    struct images images;
    json_t *scores = NULL;
    /* Training is over, so the test set can have its room. */
    images_release(&worker->site.images);
    if (dataset->counts[SPLIT_TEST] == 0)
        return json_pack("{si snsnsnsnsn s[] s[]}", "pictures", 0, "loss", "accuracy", "precision",
                         "recall", "f1", "classes", "confusion_matrix");
    state_dict_import(worker->network, federation_model(worker->federation));
    if (images_load(&images, dataset, SPLIT_TEST, NULL, dataset->counts[SPLIT_TEST],
                    worker->description.image_size, err))
        scores = score(worker, &images, err);
    images_release(&images);
    return scores;
}

static bool run_final_test(void *context, struct error *err)
{
    struct final_test *test = context;
    struct worker *worker = test->worker;
    federation_report(worker->federation, "testing", NULL);
    /* The other workers are only waiting now, so their cores are free. */
    return pool_resize(worker->cpu.pool, worker->options.alone ? 1 : SIZE_MAX, err) &&
           review_combined(worker, err) &&
           (test->metrics = label_metrics(worker, "test", score_test_set(worker, err), err)) &&
           (!worker->options.alone ||
            json_object_set_new(test->metrics, "worker", json_integer(worker->ids.first)) == 0 ||
            fail_memory(err)) &&
           federation_publish_record(worker->federation, test->name.text, test->metrics, err);
}

json_t *review_final(struct worker *worker, struct error *err)
{
    struct final_test test = {worker, worker->options.alone
                                          ? file_name(OWN_FINAL_METRICS_PATTERN, worker->ids.first)
                                          : file_name_in("", FINAL_METRICS_FILE)};
    const struct duty duty = {"test the final model", "metrics_", final_test_is_done,
                              run_final_test, &test};
    if (federation_finish(worker->federation, err) &&
        federation_see_done(worker->federation, &duty, err))
        return test.metrics;
    json_decref(test.metrics);
    return NULL;
}
