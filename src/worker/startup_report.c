#include "worker/startup_report.h"

#include <string.h>

#include "base/text.h"
#include "data/scan.h"

/* Mostly a class that is spelt differently in test/. */
static void warn_of_untaught_class(struct event_sink events, const struct dataset_index *dataset)
{
    json_t *counts = count_labels(dataset->labels[SPLIT_TRAIN], NULL, dataset->counts[SPLIT_TRAIN],
                                  json_array_size(dataset->classes));
    size_t label = 0;
    while (json_integer_value(json_array_get(counts, label)) > 0)
        label++;
    if (label < json_array_size(counts))
        emit(events, EVENT_WARNING, "the class '%s' has no training pictures",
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

static void warn_of_missing_test_set(struct event_sink events, const struct dataset_index *dataset)
{
    const char *train = class_containing(dataset, "train"),
               *test = class_containing(dataset, "test");
    if (train && test)
        emit(events, EVENT_WARNING,
             "'%s' and '%s' are taken for classes; if they are not, rename them train and test",
             train, test);
    emit(events, EVENT_WARNING,
         "the data set has no test pictures, so there will be no test score; they belong in "
         "test/, beside train/");
}

void report_startup(struct event_sink events, const struct local_data *data, const char *kernels)
{
    const struct dataset_index *dataset = data->dataset;
    const size_t held_out = validation_images(data).count,
                 classes = json_array_size(dataset->classes);
    char names[64] = "";
    for (size_t i = 0; i < min_size(classes, 3); i++)
        append_text(names, sizeof names, "%s%.16s", i ? ", " : "",
                    json_string_value(json_array_get(dataset->classes, i)));
    emit(events, EVENT_DATA_FOUND, "%s: %s", dataset->path, dataset_format_name(dataset));
    emit(events, EVENT_DATA_FOUND, "%zu classes: %s%s", classes, names, classes > 3 ? ", ..." : "");
    if (dataset->skipped > 0)
        emit(events, EVENT_WARNING,
             "skipped %zu file%s that %s no part of the data set, such as %s", dataset->skipped,
             dataset->skipped == 1 ? "" : "s", dataset->skipped == 1 ? "is" : "are",
             dataset->skipped_example);
    if (data->config->partition != PARTITION_OWN)
        warn_of_untaught_class(events, dataset);
    if (dataset->counts[SPLIT_TEST] == 0)
        warn_of_missing_test_set(events, dataset);
    emit(events, EVENT_TRAINING_STARTED, "training %s on %zu of %zu pictures, with %s kernels",
         data->config->model_name, data->images.count - held_out, dataset->counts[SPLIT_TRAIN],
         kernels);
}
