/* A worker's data: finding it, checking it against the others', and loading its share. */
#include <stdlib.h>
#include <string.h>

#include "checkpoint/checksum.h"
#include "data/scan.h"
#include "federation/names.h"
#include "worker/choices.h"
#include "worker/internal.h"

static size_t part_of(const struct worker *worker, int64_t id)
{
    return worker->config->partition == PARTITION_OWN ? 0 : (size_t)id;
}

bool site_scan(struct worker *worker, struct error *err)
{
    struct site *site = &worker->site;
    const struct partition_options options = partition_options_from(worker->config);
    if (!(site->dataset = dataset_scan(worker->config->data_path, worker->stop, err))) {
        err->kind = err->code == ENOENT ? ERROR_USAGE : err->kind;
        return fail_within(err, "data_path");
    }
    const struct dataset_index *dataset = site->dataset;
    if (json_array_size(dataset->classes) < 2 && worker->config->partition != PARTITION_OWN)
        return fail_usage(err, "%s has fewer than two classes, so there is nothing to learn",
                          dataset->path);
    if (!partitions_create(&site->partitions, &options, dataset->labels[SPLIT_TRAIN],
                           dataset->counts[SPLIT_TRAIN], json_array_size(dataset->classes), err))
        return false;
    for (size_t i = 0; i < options.workers; i++)
        site->largest = max_size(site->largest, partition_size(&site->partitions, i));
    return true;
}

/* Counts and names, but no images and no path. */
static json_t *describe(const struct worker *worker)
{
    const struct site *site = &worker->site;
    const struct dataset_index *dataset = site->dataset;
    return json_pack("{ss sI sI sI sO}", "checksum", checksum_format(dataset->checksum).text,
                     "training_pictures", (json_int_t)dataset->counts[SPLIT_TRAIN], "test_pictures",
                     (json_int_t)dataset->counts[SPLIT_TEST], "largest_partition",
                     (json_int_t)site->largest, "classes", dataset->classes);
}

static bool agree_on(struct worker *worker, const char *name, const char *whose, struct error *err)
{
    json_t *ours = describe(worker),
           *theirs = federation_agree(worker->federation, name, ours, err);
    bool same =
        theirs &&
        (strcmp(json_text_at(theirs, "checksum"), json_text_at(ours, "checksum")) == 0 ||
         fail_usage(err,
                    "the data in %s (%" PRId64 " training and %" PRId64
                    " test pictures, checksum %s) "
                    "differ from %s (%" PRId64 " and %" PRId64 ", checksum %s)",
                    worker->config->data_path, json_integer_at(ours, "training_pictures"),
                    json_integer_at(ours, "test_pictures"), json_text_at(ours, "checksum"), whose,
                    json_integer_at(theirs, "training_pictures"),
                    json_integer_at(theirs, "test_pictures"), json_text_at(theirs, "checksum")));
    if (theirs && !same)
        error_append(err, "; use the same copy, or set another shared_dir for a new run. Workers "
                          "with different data need partition: own");
    json_decref(ours);
    json_decref(theirs);
    return same;
}

/* The sorted union of the sites' classes; or their common list, if they all have the same. */
static json_t *merge_sites(struct site *site, const json_t *sites, struct error *err)
{
    json_t *set = json_object(), *common = NULL, *entry, *name;
    bool alike = true, merged = true;
    size_t id, index;
    site->largest = 1;
    json_array_foreach (sites, id, entry) {
        json_t *classes = json_object_get(entry, "classes");
        site->largest =
            max_size(site->largest,
                     min_size((size_t)json_integer_at(entry, "largest_partition"), INT32_MAX));
        common = common ? common : classes;
        alike &= !classes || json_equal(classes, common);
        json_array_foreach (classes, index, name)
            merged = merged && json_object_set_new(set, json_string_value(name), json_null()) == 0;
    }
    json_t *all = NULL;
    if (merged && common)
        all = alike ? json_incref(common) : json_sorted_keys(set, err);
    else
        error_set(err, ERROR_FAILED, 0, ROLL_CALL_FILE " lists no usable classes");
    json_decref(set);
    return all;
}

bool site_agree(struct worker *worker, struct error *err)
{
    if (worker->config->partition != PARTITION_OWN)
        return agree_on(worker, DATA_FILE, "this run's", err);
    if (!agree_on(worker, file_name(STATE_FOLDER "/" SITE_PATTERN, worker->ids.first).text,
                  "those that this id began the run with", err))
        return false;
    json_t *roll = federation_roll_call(worker->federation, err);
    json_t *classes = roll ? merge_sites(&worker->site, json_object_get(roll, "sites"), err) : NULL;
    bool agreed = classes && dataset_relabel(worker->site.dataset, classes, err);
    json_decref(classes);
    json_decref(roll);
    return agreed;
}

bool site_load(struct worker *worker, struct error *err)
{
    struct site *site = &worker->site;
    const size_t *starts = site->partitions.starts, held_out = starts[0];
    const size_t first = starts[part_of(worker, worker->ids.first)],
                 end = starts[part_of(worker, worker->ids.last) + 1];
    uint32_t *indices = allocate(held_out + end - first, sizeof *indices, err);
    if (!indices)
        return false;
    memcpy(indices, site->partitions.indices, held_out * sizeof *indices);
    memcpy(indices + held_out, site->partitions.indices + first, (end - first) * sizeof *indices);
    bool loaded = images_load(&site->images, site->dataset, SPLIT_TRAIN, indices,
                              held_out + end - first, (size_t)worker->config->image_size, err);
    free(indices);
    return loaded;
}

void site_release(struct site *site)
{
    dataset_destroy(site->dataset);
    partitions_release(&site->partitions);
    images_release(&site->images);
}

struct images site_validation(const struct worker *worker)
{
    return images_slice(&worker->site.images, 0, worker->site.partitions.starts[0]);
}

struct images site_training(const struct worker *worker, int64_t id)
{
    const struct partitions *partitions = &worker->site.partitions;
    size_t first = partitions->starts[part_of(worker, id)] -
                   partitions->starts[part_of(worker, worker->ids.first)];
    return images_slice(&worker->site.images, partitions->starts[0] + first,
                        partition_size(partitions, part_of(worker, id)));
}

size_t site_epoch_length(const struct worker *worker, int64_t id)
{
    bool in_step = worker->config->local_steps > 0 || config_is_stepped(worker->config);
    return in_step ? worker->site.largest
                   : partition_size(&worker->site.partitions, part_of(worker, id));
}

struct timetable site_timetable(const struct worker *worker, int64_t id)
{
    const struct config *config = worker->config;
    return (struct timetable){
        .epochs = (size_t)config->num_epochs,
        .steps_per_epoch = divide_up(site_epoch_length(worker, id), (size_t)config->batch_size),
        .local_epochs = (size_t)config->local_epochs,
        .local_steps = config->topology == TOPOLOGY_RING ? 0 : (size_t)config->local_steps,
    };
}

bool ends_epoch(const struct worker *worker, int64_t round)
{
    const struct timetable timetable = site_timetable(worker, worker->ids.first);
    return timetable_epoch_ended(&timetable, (size_t)round) > 0;
}
