#include "data/for_run.h"

#include <string.h>

#include "checkpoint/checksum.h"
#include "data/class_names.h"
#include "data/scan.h"
#include "federation/names.h"
#include "storage/file.h"

#define BEGUN_BEFORE "the run in %s was begun by an older fedavg"

/* What version 1.0 recorded of this worker's data, or NULL. */
static json_t *released_record(const struct config *config, int64_t id)
{
    struct error ignored;
    struct storage *storage =
        config->shared_dir ? storage_open(config->shared_dir, false, &ignored) : NULL;
    const bool own = config->partition == PARTITION_OWN;
    json_t *record = storage && (!own || id >= 0)
                         ? file_read_json(storage, own ? site_name(id).text : DATA_FILE, &ignored)
                         : NULL;
    storage_close(storage);
    json_t *classes = json_object_get(record, "classes"), *name;
    size_t label;
    bool is_released = json_array_size(classes) > 0 && !json_object_get(record, READING_KEY);
    json_array_foreach (classes, label, name)
        is_released &= json_is_string(name);
    if (is_released)
        return record;
    json_decref(record);
    return NULL;
}

static bool is_as_recorded(const struct dataset_index *dataset, const json_t *record)
{
    return strcmp(checksum_format(dataset->checksum).text, json_text_at(record, "checksum")) == 0;
}

static json_t *trained_classes(const struct dataset_index *dataset)
{
    json_t *classes = json_object();
    for (size_t i = 0; i < dataset->counts[SPLIT_TRAIN]; i++)
        tally_name(classes, trimmed(span_of(json_string_value(json_array_get(
                                dataset->classes, dataset->labels[SPLIT_TRAIN][i])))));
    return classes;
}

/* Where today's rules are sure of other classes, the old ones were wrong. Else they may stand. */
static bool judge_old_reading(struct dataset_index *old, const struct dataset_index *today,
                              const char *refusal, const char *run, struct error *err)
{
    if (!today) {
        dataset_warn(old, BEGUN_BEFORE ", and keeps its classes (%s). A new run would be told: %s",
                     run, sample_classes(old->classes).text, refusal);
        return true;
    }
    json_t *then = trained_classes(old), *now = trained_classes(today), *count;
    const char *name;
    bool same = json_object_size(then) == json_object_size(now);
    json_object_foreach (now, name, count)
        same &= json_object_get(then, name) != NULL;
    if (!same && !today->has_guessed_names)
        error_set(err, ERROR_USAGE, 0, "it took the classes to be %s, but by %s they are %s",
                  sample_classes(then).text, today->labelled_by, sample_classes(now).text);
    else if (!same)
        dataset_warn(old, BEGUN_BEFORE ", and keeps its classes (%s). A new run would have: %s",
                     run, sample_classes(then).text, sample_classes(now).text);
    json_decref(then);
    json_decref(now);
    return same || today->has_guessed_names;
}

static struct dataset_index *scan_as_released(const struct config *config,
                                              const struct dataset_index *today,
                                              const json_t *record,
                                              const volatile sig_atomic_t *stop, struct error *err)
{
    const struct error refusal = *err;
    const struct data_options options = {.preparation = preparation_from(config),
                                         .released_classes = json_object_get(record, "classes"),
                                         .stop = stop};
    struct dataset_index *old = dataset_scan(config->data_path, &options, err);
    /* Data that have changed since are for the caller to find. */
    if (old && (!is_as_recorded(old, record) ||
                judge_old_reading(old, today, refusal.message, config->shared_dir, err))) {
        old->options.released_classes = NULL;
        return old;
    }
    if (err->kind == ERROR_USAGE) {
        error_prefix(err, BEGUN_BEFORE ", which read the data otherwise", config->shared_dir);
        error_append(err, "; set another shared_dir for a new run");
    }
    dataset_destroy(old);
    return NULL;
}

struct dataset_index *dataset_for_run(const struct config *config, int64_t id,
                                      const volatile sig_atomic_t *stop, struct error *err)
{
    struct data_options options = data_options_from(config);
    options.stop = stop;
    struct dataset_index *dataset = dataset_scan(config->data_path, &options, err);
    /* Version 1.0 had none of these keys, so with one the reading has to come out the same. */
    const bool has_keys = options.labels_path || options.file_column || options.label_column ||
                          options.group_column || options.class_from != FROM_AUTO;
    json_t *record =
        !has_keys && (dataset || err->kind != ERROR_STOPPED) ? released_record(config, id) : NULL;
    if (record && !(dataset && is_as_recorded(dataset, record) &&
                    json_equal(dataset->classes, json_object_get(record, "classes")))) {
        struct dataset_index *old = scan_as_released(config, dataset, record, stop, err);
        dataset_destroy(dataset);
        dataset = old;
    }
    json_decref(record);
    return dataset;
}

static void warn_of_untaught_class(struct dataset_index *dataset)
{
    json_t *counts = count_labels(dataset->labels[SPLIT_TRAIN], NULL, dataset->counts[SPLIT_TRAIN],
                                  json_array_size(dataset->classes));
    size_t label = 0;
    while (json_integer_value(json_array_get(counts, label)) > 0)
        label++;
    if (label < json_array_size(counts))
        dataset_warn(dataset, "the class '%s' has no training pictures",
                     json_string_value(json_array_get(dataset->classes, label)));
    json_decref(counts);
}

static const char *class_containing(const struct dataset_index *dataset, const char *word)
{
    size_t label;
    const json_t *name;
    json_array_foreach (dataset->classes, label, name)
        if (strcasestr(json_string_value(name), word))
            return json_string_value(name);
    return NULL;
}

void dataset_warn_of_gaps(struct dataset_index *dataset, const struct config *config)
{
    const char *pair[2], *train = class_containing(dataset, "train"),
                         *test = class_containing(dataset, "test");
    if (find_alike_classes(dataset->classes, pair))
        dataset_warn(dataset,
                     "'%s' and '%s' are two classes, though they differ only in case or spacing",
                     pair[0], pair[1]);
    if (config->partition != PARTITION_OWN && dataset->counts[SPLIT_TRAIN] > 0)
        warn_of_untaught_class(dataset);
    if (dataset->counts[SPLIT_VALIDATION] > 0 && !config_has_default(config, "validation_fraction"))
        dataset_warn(
            dataset,
            "validation_fraction has no effect, since the set has its own validation pictures");
    if (dataset->counts[SPLIT_TEST] > 0)
        return;
    if (train && test)
        dataset_warn(
            dataset,
            "'%s' and '%s' are taken for classes; if they are not, rename them train and test",
            train, test);
    dataset_warn(dataset, "the data set has no test pictures, so there will be no test score; they "
                          "belong in test/, beside train/, with their classes");
}

void dataset_emit_warnings(const struct dataset_index *dataset, struct event_sink events)
{
    size_t index;
    const json_t *warning;
    json_array_foreach (dataset->warnings, index, warning)
        emit(events, EVENT_WARNING, "%s", json_string_value(warning));
}
