#include "data/for_run.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "checkpoint/any_format.h"
#include "data/class_names.h"
#include "data/data_record.h"
#include "data/holdout.h"
#include "data/run_classes.h"
#include "data/scan.h"
#include "privacy/keyring.h"
#include "run/branch.h"

/* A stored run, as far as it bears on the data. All NULL if there is none. */
struct precedent {
    json_t *run;    /* Its run.json. */
    json_t *record; /* Of our data. */
    json_t *classes;
};

static void precedent_release(struct precedent *self)
{
    json_decref(self->run);
    json_decref(self->record);
    json_decref(self->classes);
    *self = (struct precedent){0};
}

static json_t *setting_of(const struct precedent *self, const char *key)
{
    return json_object_get(json_object_get(self->run, "settings"), key);
}

/* Whether it was begun in format 1 or 2, whose settings lack `classes` even once migrated. */
static bool is_old(const struct precedent *self)
{
    return self->run && !setting_of(self, "classes");
}

static bool has_own_data(const struct precedent *self)
{
    return strcmp(json_text_at(json_object_get(self->run, "settings"), "partition"), "own") == 0;
}

static json_t *stored_classes(const struct precedent *self, struct storage *storage)
{
    static const char *const models[] = {INITIAL_FILE, FINAL_FILE};
    json_t *classes = classes_if_sound(setting_of(self, "classes"));
    if (!classes)
        classes =
            classes_if_sound(json_object_get(json_object_get(self->run, "branch"), "classes"));
    if (!classes && (data_record_has_run_classes(self->record) || !has_own_data(self)))
        classes = classes_if_sound(json_object_get(self->record, "classes"));
    for (size_t i = 0; !classes && i < COUNT_OF(models); i++) {
        struct error ignored;
        struct checkpoint *model = safetensors_peek(storage, models[i], &ignored);
        classes = classes_of_model(model);
        checkpoint_destroy(model);
    }
    return classes;
}

static bool read_parent(struct precedent *parent, const struct dataset_index *dataset,
                        const struct config *config, int64_t id, struct error *err)
{
    struct parent_run other;
    const bool opened = parent_run_open(&other, config, err);
    const int64_t former = opened ? parent_run_former_id(&other, id) : -1;
    const bool is_new_site =
        opened && id >= 0 && former < 0 && other.run.config->partition == PARTITION_OWN;
    if (opened)
        *parent = (struct precedent){
            json_incref(other.run.file),
            is_new_site ? NULL
                        : data_record_find(other.run.storage, other.run.file, config,
                                           former < 0 ? id : former, dataset),
            classes_of_model(other.model)};
    parent_run_close(&other);
    return opened;
}

/* An old record has the set's own classes. Its checksum does not cover those that names gave. */
static bool reads_as_recorded(const struct dataset_index *dataset, const json_t *record)
{
    struct error ignored;
    json_t *then = classes_if_sound(json_object_get(record, "classes")),
           *labels = number_classes(then, &ignored), *name;
    size_t label;
    bool same = json_array_size(then) == json_array_size(dataset->classes);
    json_array_foreach (dataset->classes, label, name)
        same &= json_object_get(labels, json_string_value(name)) != NULL;
    json_decref(then);
    json_decref(labels);
    return data_record_fits(record, dataset) && (same || data_record_has_run_classes(record));
}

/* For data that an old run read otherwise, or that have changed. */
static void append_way_back(struct error *err, const struct dataset_index *dataset)
{
    const char *key;
    json_t *value;
    size_t count = 0;
    json_object_foreach (dataset->inferences, key, value) {
        char *list = json_is_array(value) ? json_dumps(value, 0) : NULL;
        error_append(err, "%s%s: %s",
                     count++ ? " and "
                             : ". If the files are the same, this reads them as that run did: ",
                     key, list ? list : json_string_value(value));
        free(list);
    }
}

static bool check_old_reading(const struct dataset_index *dataset, const struct precedent *stored,
                              struct error *err)
{
    if (!is_old(stored) || !stored->record || reads_as_recorded(dataset, stored->record))
        return true;
    error_set(
        err, ERROR_USAGE, 0,
        "the data in %s (%zu training and %zu test images; classes %s) differ from this run's "
        "(%" PRId64 " and %" PRId64 "), or are read otherwise now",
        dataset->path, dataset->counts[SPLIT_TRAIN], dataset->counts[SPLIT_TEST],
        sample_classes(dataset->classes).text, json_integer_at(stored->record, "training_pictures"),
        json_integer_at(stored->record, "test_pictures"));
    append_way_back(err, dataset);
    return false;
}

/* The head of init_from is made anew for other classes, so its own serve only if they fit. */
static bool try_classes_of_init(struct dataset_index *dataset, const struct config *config,
                                struct error *err)
{
    struct checkpoint *file = checkpoint_open_any(user_paths(), config->init_from, err);
    if (!file)
        return fail_within(err, "init_from");
    struct error ignored;
    json_t *classes = classes_of_model(file);
    dataset->has_run_classes = classes && dataset_relabel(dataset, classes, &ignored);
    json_decref(classes);
    checkpoint_destroy(file);
    return true;
}

static bool choose_classes(struct dataset_index *dataset, const struct config *config,
                           const struct precedent *stored, const struct precedent *parent,
                           struct error *err)
{
    if (stored->classes)
        return dataset_settle_classes(dataset, config, stored->classes, "the run in shared_dir",
                                      err);
    return dataset_settle_classes(dataset, config, parent->classes, "branch_from", err) &&
           (dataset->has_run_classes || config->partition != PARTITION_OWN || !config->init_from ||
            try_classes_of_init(dataset, config, err));
}

/* A site's own names could be those of its patients, so they go nowhere but to its terminal. */
static bool require_classes(const struct dataset_index *dataset, const struct config *config,
                            struct error *err)
{
    if (dataset->has_run_classes || config->partition != PARTITION_OWN)
        return true;
    error_set(err, ERROR_USAGE, 0,
              "partition: own needs the key classes%s. It is the same at every site, and all who "
              "share the run will see it. %s has these, from %s; if they are classes, add those "
              "that only "
              "other sites have, and put the line in the config: ",
              config->init_from ? ", since init_from does not record all of this site's" : "",
              dataset->path, dataset->labelled_by);
    append_classes_line(err, dataset->classes);
    return false;
}

/* A branch must not validate on what its parent trained on, so it holds out by the same rule. */
static bool inherit_holdout(struct dataset_index *dataset, const struct precedent *parent,
                            int64_t id, struct error *err)
{
    struct holdout *holdout = &dataset->holdout;
    const enum holdout_rule ours = holdout->rule;
    const bool is_new_site =
        has_own_data(parent) && id >= json_integer_value(setting_of(parent, "num_partitions"));
    if (!data_record_holdout(parent->record, holdout) && is_old(parent) && !is_new_site)
        holdout->rule = HOLD_OUT_SHUFFLED;
    if (holdout->rule == ours || (holdout->rule == HOLD_OUT_SHUFFLED &&
                                  (!parent->record || data_record_fits(parent->record, dataset))))
        return true;
    error_set(
        err, ERROR_USAGE, 0,
        "branch_from would be validated on examples that it was trained on, since %s. Put new "
        "examples in a val/ beside train/, or set validation_fraction: 0",
        holdout->rule == HOLD_OUT_SHUFFLED
            ? "the data have changed, and its run held images out by their place in the set"
        : holdout->rule == HOLD_OUT_NONE ? "its run held none out"
                                         : "only one of the two runs has groups (group_column)");
    if (holdout->rule == HOLD_OUT_SHUFFLED)
        append_way_back(err, dataset);
    return false;
}

static bool choose_holdout(struct dataset_index *dataset, const struct config *config, int64_t id,
                           const struct precedent *stored, const struct precedent *parent,
                           struct error *err)
{
    struct holdout *holdout = &dataset->holdout;
    holdout->rule = holdout_rule_for(dataset, config);
    if (holdout->rule == HOLD_OUT_NONE || data_record_holdout(stored->record, holdout))
        return holdout_draw(dataset, config, err);
    if (is_old(stored))
        holdout->rule = HOLD_OUT_SHUFFLED;
    else if (parent->run && !inherit_holdout(dataset, parent, id, err))
        return false;
    return holdout_draw(dataset, config, err);
}

static bool settle(struct dataset_index *dataset, const struct config *config, int64_t id,
                   const struct precedent *stored, struct error *err)
{
    struct precedent parent = {0};
    /* Once a branch has begun, its parent may be gone. */
    const bool settled =
        (!config->branch_from || read_parent(&parent, dataset, config, id, err) || stored->run) &&
        choose_classes(dataset, config, stored, &parent, err) &&
        (id < 0 || require_classes(dataset, config, err)) &&
        choose_holdout(dataset, config, id, stored, &parent, err);
    dataset->parent_data = data_record_compare(parent.record, dataset);
    precedent_release(&parent);
    return settled;
}

struct dataset_index *dataset_for_run(const struct config *config, int64_t id,
                                      const volatile sig_atomic_t *stop, struct error *err)
{
    struct error ignored;
    struct storage *storage =
        config->shared_dir ? keyring_open_storage(config->shared_dir, &ignored) : NULL;
    struct precedent stored = {storage ? file_read_json(storage, RUN_FILE, &ignored) : NULL};
    struct data_options options = data_options_from(config);
    options.stop = stop;
    options.takes_any_pack = is_old(&stored);
    struct dataset_index *dataset = dataset_scan(config->data_path, &options, err);
    if (dataset && stored.run) {
        stored.record = data_record_find(storage, stored.run, config, id, dataset);
        stored.classes = stored_classes(&stored, storage);
        if (id < 0 && stored.record && !data_record_fits(stored.record, dataset))
            precedent_release(&stored);
    }
    const bool is_read = dataset && check_old_reading(dataset, &stored, err);
    if (!dataset && id >= 0) {
        err->kind = err->code == ENOENT ? ERROR_USAGE : err->kind;
        error_prefix(err, "data_path");
    }
    if (!is_read && is_old(&stored) && err->kind != ERROR_STOPPED && err->code == 0)
        error_append(
            err,
            ". An older fedavg began the run in %s, which goes on only with the images and "
            "labels that it had; with others, init_from takes its model to another "
            "shared_dir",
            config->shared_dir);
    if (!is_read || !settle(dataset, config, id, &stored, err)) {
        dataset_destroy(dataset);
        dataset = NULL;
    }
    precedent_release(&stored);
    storage_close(storage);
    return dataset;
}

/* A worker that joins a run is given every key, so their defaults must give way. */
struct shape dataset_shape(const struct dataset_index *dataset, const struct config *config)
{
    const struct shape own = dataset->shape, set = config_shape(config);
    if (!dataset->floats || config->model_path)
        return set;
    struct shape shape = config_gives(config, "image_size") ? set : own;
    shape.channels = config_gives(config, "channels") ? set.channels : own.channels;
    return shape_equal(shape, (struct shape){3, 32, 32}) && !shapes_match(shape, own) ? own : shape;
}

struct partition_options partition_options_from(const struct config *config,
                                                const struct dataset_index *dataset)
{
    struct partition_options options = partition_options_of(config);
    if (dataset->holdout.rule == HOLD_OUT_SHUFFLED)
        options.validation_fraction = config->validation_fraction;
    options.groups = dataset->groups;
    options.marks = dataset->holdout.marks;
    options.task = dataset->options.task;
    return options;
}

static void warn_of_untaught_class(struct dataset_index *dataset)
{
    json_t *counts = count_labels(dataset->labels[SPLIT_TRAIN], NULL, dataset->counts[SPLIT_TRAIN],
                                  json_array_size(dataset->classes));
    size_t label = 0;
    while (json_integer_value(json_array_get(counts, label)) > 0)
        label++;
    if (label < json_array_size(counts))
        dataset_warn(dataset, "the class '%s' has no training examples",
                     json_string_value(json_array_get(dataset->classes, label)));
    json_decref(counts);
}

void dataset_warn_of_gaps(struct dataset_index *dataset, const struct config *config)
{
    if (config->partition != PARTITION_OWN && config->task == TASK_MULTICLASS &&
        dataset->counts[SPLIT_TRAIN] > 0)
        warn_of_untaught_class(dataset);
    if (dataset->counts[SPLIT_VALIDATION] > 0 && config->validation_fraction > 0 &&
        config_gives(config, "validation_fraction"))
        dataset_warn(
            dataset,
            "validation_fraction has no effect, since the set has its own validation examples");
    if (dataset->counts[SPLIT_TEST] == 0)
        dataset_warn(
            dataset,
            "the data set has no test %s, so there will be no test score; they belong in %s",
            dataset->floats ? "examples" : "pictures",
            dataset->features ? "test.csv, or in rows that a split_column marks"
            : dataset->floats ? "x_test and y_test"
                              : "test/, beside train/, with their classes");
}

void dataset_emit_warnings(const struct dataset_index *dataset, struct event_sink events)
{
    size_t index;
    const json_t *warning;
    json_array_foreach (dataset->warnings, index, warning)
        emit(events, EVENT_WARNING, "%s", json_string_value(warning));
}
