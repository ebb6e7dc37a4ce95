/* What a worker says before it trains: what it found, and what looks like a mistake. */
#include <string.h>

#include "base/text.h"
#include "data/scan.h"
#include "worker/internal.h"

/* Mostly a class that is spelt differently in test/. */
static void warn_of_untaught_class(struct worker *worker)
{
    const struct dataset_index *dataset = worker->site.dataset;
    json_t *counts = count_labels(dataset->labels[SPLIT_TRAIN], NULL, dataset->counts[SPLIT_TRAIN],
                                  json_array_size(dataset->classes));
    size_t label = 0;
    while (json_integer_value(json_array_get(counts, label)) > 0)
        label++;
    if (label < json_array_size(counts))
        journal(worker, TONE_WARNING, "the class '%s' has no training pictures",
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

static void warn_of_missing_test_set(struct worker *worker)
{
    const char *train = class_containing(worker->site.dataset, "train"),
               *test = class_containing(worker->site.dataset, "test");
    if (train && test)
        journal(worker, TONE_WARNING,
                "'%s' and '%s' are taken for classes; if they are not, rename them train and test",
                train, test);
    journal(worker, TONE_WARNING,
            "the data set has no test pictures, so there will be no test score; they belong in "
            "test/, beside train/");
}

static void warn_of_unread_keys(struct worker *worker)
{
    char text[1024];
    config_list_unread(worker->config, worker->options.settings, worker->options.defaults, text,
                       sizeof text);
    if (*text)
        journal(worker, TONE_WARNING, "%s", text);
}

void introduce(struct worker *worker)
{
    const struct dataset_index *dataset = worker->site.dataset;
    const size_t held_out = site_validation(worker).count,
                 classes = json_array_size(dataset->classes);
    char names[64] = "";
    for (size_t i = 0; i < min_size(classes, 3); i++)
        append_text(names, sizeof names, "%s%.16s", i ? ", " : "",
                    json_string_value(json_array_get(dataset->classes, i)));
    journal(worker, TONE_PLAIN, "%s: %s", dataset->path, dataset_format_name(dataset));
    journal(worker, TONE_PLAIN, "%zu classes: %s%s", classes, names, classes > 3 ? ", ..." : "");
    if (dataset->skipped > 0)
        journal(worker, TONE_WARNING,
                "skipped %zu file%s that %s no part of the data set, such as %s", dataset->skipped,
                dataset->skipped == 1 ? "" : "s", dataset->skipped == 1 ? "is" : "are",
                dataset->skipped_example);
    warn_of_unread_keys(worker);
    if (worker->config->partition != PARTITION_OWN)
        warn_of_untaught_class(worker);
    if (dataset->counts[SPLIT_TEST] == 0)
        warn_of_missing_test_set(worker);
    journal(worker, TONE_PLAIN, "training %s on %zu of %zu pictures, with %s kernels",
            worker->description.model, worker->site.images.count - held_out,
            dataset->counts[SPLIT_TRAIN], worker->cpu.kernels->name);
}
