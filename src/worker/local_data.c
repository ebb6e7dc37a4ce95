#include "worker/local_data.h"

#include <stdlib.h>
#include <string.h>

#include "checkpoint/checksum.h"
#include "data/scan.h"
#include "federation/rendezvous.h"

static size_t part_of(const struct local_data *self, int64_t id)
{
    return self->config->partition == PARTITION_OWN ? 0 : (size_t)id;
}

bool local_data_scan(struct local_data *self, const struct federation_options *federation,
                     struct error *err)
{
    *self = (struct local_data){federation->config, federation->ids};
    const struct partition_options options = partition_options_from(self->config);
    if (!(self->dataset = dataset_scan(self->config->data_path, federation->stop, err))) {
        err->kind = err->code == ENOENT ? ERROR_USAGE : err->kind;
        return fail_within(err, "data_path");
    }
    const struct dataset_index *dataset = self->dataset;
    if (json_array_size(dataset->classes) < 2 && self->config->partition != PARTITION_OWN)
        return fail_usage(err, "%s has fewer than two classes, so there is nothing to learn",
                          dataset->path);
    if (!partitions_create(&self->partitions, &options, dataset->labels[SPLIT_TRAIN],
                           dataset->counts[SPLIT_TRAIN], json_array_size(dataset->classes), err))
        return false;
    for (size_t i = 0; i < options.workers; i++)
        self->largest = max_size(self->largest, partition_size(&self->partitions, i));
    return true;
}

/* Counts and names, but no images and no path. */
static json_t *describe(const struct local_data *self)
{
    const struct dataset_index *dataset = self->dataset;
    return json_pack("{ss sI sI sI sO}", "checksum", checksum_format(dataset->checksum).text,
                     "training_pictures", (json_int_t)dataset->counts[SPLIT_TRAIN], "test_pictures",
                     (json_int_t)dataset->counts[SPLIT_TEST], "largest_partition",
                     (json_int_t)self->largest, "classes", dataset->classes);
}

static bool agree_on(struct local_data *self, const struct waiter *waiter, const char *name,
                     const char *whose, struct error *err)
{
    json_t *ours = describe(self), *theirs = publish_if_absent(waiter, name, ours, err);
    bool same =
        theirs &&
        (strcmp(json_text_at(theirs, "checksum"), json_text_at(ours, "checksum")) == 0 ||
         fail_usage(err,
                    "the data in %s (%" PRId64 " training and %" PRId64
                    " test pictures, checksum %s) "
                    "differ from %s (%" PRId64 " and %" PRId64 ", checksum %s)",
                    self->config->data_path, json_integer_at(ours, "training_pictures"),
                    json_integer_at(ours, "test_pictures"), json_text_at(ours, "checksum"), whose,
                    json_integer_at(theirs, "training_pictures"),
                    json_integer_at(theirs, "test_pictures"), json_text_at(theirs, "checksum")));
    if (theirs && !same)
        error_append(err, "; use the same copy, or set another shared_dir for a new run%s",
                     self->config->partition == PARTITION_OWN
                         ? ""
                         : ". Workers with different data need partition: own");
    json_decref(ours);
    json_decref(theirs);
    return same;
}

/* The sorted union of the sites' classes; or their common list, if they all have the same. */
static json_t *merge_sites(struct local_data *self, const json_t *sites, struct error *err)
{
    json_t *set = json_object(), *common = NULL, *entry, *name;
    bool alike = true, merged = true;
    size_t id, index;
    self->largest = 1;
    json_array_foreach (sites, id, entry) {
        json_t *classes = json_object_get(entry, "classes");
        self->largest =
            max_size(self->largest,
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
        error_set(err, ERROR_FAILED, 0, RENDEZVOUS_FILE " lists no usable classes");
    json_decref(set);
    return all;
}

bool local_data_agree(struct local_data *self, struct waiter *waiter, struct error *err)
{
    if (self->config->partition != PARTITION_OWN)
        return agree_on(self, waiter, DATA_FILE, "this run's", err);
    if (!agree_on(self, waiter, site_name(self->ids.first).text,
                  "those that this id began the run with", err))
        return false;
    json_t *roll = rendezvous(waiter, "list their classes", RENDEZVOUS_FILE, err);
    json_t *classes = roll ? merge_sites(self, json_object_get(roll, "sites"), err) : NULL;
    bool agreed = classes && dataset_relabel(self->dataset, classes, err);
    json_decref(classes);
    json_decref(roll);
    return agreed;
}

bool local_data_load(struct local_data *self, struct error *err)
{
    const size_t *starts = self->partitions.starts, held_out = starts[0];
    const size_t first = starts[part_of(self, self->ids.first)],
                 end = starts[part_of(self, self->ids.last) + 1];
    uint32_t *indices = allocate(held_out + end - first, sizeof *indices, err);
    if (!indices)
        return false;
    memcpy(indices, self->partitions.indices, held_out * sizeof *indices);
    memcpy(indices + held_out, self->partitions.indices + first, (end - first) * sizeof *indices);
    bool loaded = images_load(&self->images, self->dataset, SPLIT_TRAIN, indices,
                              held_out + end - first, (size_t)self->config->image_size, err);
    free(indices);
    return loaded;
}

void local_data_release(struct local_data *self)
{
    dataset_destroy(self->dataset);
    partitions_release(&self->partitions);
    images_release(&self->images);
}

struct images validation_images(const struct local_data *self)
{
    return images_slice(&self->images, 0, self->partitions.starts[0]);
}

struct images training_images(const struct local_data *self, int64_t id)
{
    const struct partitions *partitions = &self->partitions;
    size_t first =
        partitions->starts[part_of(self, id)] - partitions->starts[part_of(self, self->ids.first)];
    return images_slice(&self->images, partitions->starts[0] + first,
                        partition_size(partitions, part_of(self, id)));
}

size_t epoch_length(const struct local_data *self, int64_t id)
{
    return config_keeps_in_step(self->config)
               ? self->largest
               : partition_size(&self->partitions, part_of(self, id));
}
