#include "worker/startup_report.h"

#include <stdlib.h>

#include "data/class_names.h"
#include "data/for_run.h"
#include "data/scan.h"

static bool has_shared_groups(const struct dataset_index *dataset)
{
    struct error ignored;
    bool *seen =
        dataset->groups ? allocate(dataset->counts[SPLIT_TRAIN], sizeof *seen, &ignored) : NULL;
    bool shared = dataset->groups && !seen;
    for (size_t i = 0; seen && i < dataset->counts[SPLIT_TRAIN]; i++) {
        shared |= seen[dataset->groups[i]];
        seen[dataset->groups[i]] = true;
    }
    free(seen);
    return shared;
}

void report_startup(struct event_sink events, struct event_sink private_events,
                    const struct local_data *data, const char *kernels)
{
    const struct dataset_index *dataset = data->dataset;
    const struct event_sink about_files =
        data->config->partition == PARTITION_OWN ? private_events : events;
    emit(about_files, EVENT_DATA_FOUND, "%s: %s", dataset->path, dataset_format_name(dataset));
    emit(about_files, EVENT_DATA_FOUND, "%zu classes: %s; labels from %s",
         json_array_size(dataset->classes), sample_classes(dataset->classes).text,
         dataset->labelled_by);
    if (dataset->counts[SPLIT_VALIDATION] > 0)
        emit(about_files, EVENT_DATA_FOUND, "validating on the set's own %zu validation pictures",
             dataset->counts[SPLIT_VALIDATION]);
    if (data->images.cache)
        emit(about_files, EVENT_DATA_FOUND,
             "the pictures are many for this memory, so %s of them stream from a cache in %s",
             format_bytes((double)(data->images.count * data->images.cache->image_bytes)).text,
             data->images.cache->folder);
    dataset_emit_warnings(dataset, about_files);
    if (data->config->privacy == PRIVACY_EXAMPLE && has_shared_groups(dataset))
        emit(about_files, EVENT_WARNING,
             "some of the groups of group_column have several pictures, and privacy: example "
             "protects "
             "one picture, not a whole group");
    emit(events, EVENT_TRAINING_STARTED, "training %s on %zu of %zu pictures, with %s kernels",
         data->config->model_name, data->images.count - validation_count(data),
         dataset->counts[SPLIT_TRAIN], kernels);
}
