#include "worker/local_data.h"

#include <stdlib.h>
#include <string.h>

#include "checkpoint/checksum.h"
#include "data/class_names.h"
#include "data/data_record.h"
#include "data/for_run.h"
#include "federation/rendezvous.h"
#include "run/branch.h"

static size_t part_of(const struct local_data *self, int64_t id)
{
    return self->config->partition == PARTITION_OWN ? 0 : (size_t)id;
}

/* A run's directory is no part of a set, so a class called "output" would be gone at the next
 * start. */
static bool check_apart(const struct local_data *self, struct error *err)
{
    char data[PATH_MAX], run[PATH_MAX];
    if (!realpath(self->config->data_path, data) || !realpath(self->config->shared_dir, run) ||
        !starts_with(run, data) || run[strlen(data)] != '/')
        return true;
    append_text(run, sizeof run, "/");
    FOR_EACH_FILE (file, &self->dataset->files)
        if (starts_with(file->name, run + strlen(data) + 1))
            return fail_usage(err,
                              "the run would be kept in %s, which holds %s of the data set; set "
                              "another shared_dir",
                              self->config->shared_dir, file->name);
    return true;
}

static bool check_validation(struct local_data *self, struct error *err)
{
    const struct config *config = self->config;
    const bool is_needed = config_stops_early(config) || config->validate_every != UNSET;
    if (config->validation_fraction > 0 && validation_count(self) == 0)
        dataset_warn(self->dataset, "there are too few %s to hold one out for validation",
                     self->dataset->groups ? "groups (group_column)"
                                           : "different examples of a class");
    return !is_needed || validation_count(self) > 0 ||
           fail_usage(err, "target_accuracy, patience and validate_every need validation examples: "
                           "a validation_fraction above 0, or a val/ beside train/");
}

bool local_data_scan(struct local_data *self, const struct federation_options *federation,
                     struct error *err)
{
    *self = (struct local_data){federation->config, federation->ids};
    if (!(self->dataset = dataset_for_run(self->config, self->ids.first, federation->stop, err)))
        return false;
    const struct dataset_index *dataset = self->dataset;
    const struct partition_options options = partition_options_from(self->config, dataset);
    dataset_warn_of_gaps(self->dataset, self->config);
    if (json_array_size(dataset->classes) < 2 && !has_targets(dataset->options.task))
        return fail_usage(
            err, "%s has fewer than two classes (%s, from %s), so there is nothing to learn",
            dataset->path, sample_classes(dataset->classes).text, dataset->labelled_by);
    if (!check_knows_people(dataset, self->config, err) ||
        !partitions_create(&self->partitions, &options, dataset->labels[SPLIT_TRAIN],
                           dataset->counts[SPLIT_TRAIN], json_array_size(dataset->classes), err))
        return false;
    for (size_t i = 0; i < options.workers; i++)
        self->largest = max_size(self->largest, partition_size(&self->partitions, i));
    return dataset_form(dataset, dataset_shape(dataset, self->config), &self->form, err) &&
           check_apart(self, err) && check_validation(self, err);
}

/* Workers that start together find no record yet, and each reads the data by its own keys. */
static bool is_read_alike(const json_t *theirs, const json_t *ours)
{
    const json_t *there = json_object_get(theirs, "holdout"),
                 *here = json_object_get(ours, "holdout");
    const json_t *features = json_object_get(theirs, "features");
    return (!there || !here || json_equal(there, here)) &&
           (!features || json_equal(features, json_object_get(ours, "features"))) &&
           (!data_record_has_run_classes(theirs) ||
            json_equal(json_object_get(theirs, "classes"), json_object_get(ours, "classes")));
}

static bool agree_with(struct local_data *self, const struct waiter *waiter, const char *name,
                       const char *checksum, const char *whose, struct error *err)
{
    const struct dataset_index *dataset = self->dataset;
    json_t *ours = strcmp(checksum, WITHHELD) == 0
                       ? data_record_withheld(dataset, self->largest, self->config)
                       : data_record_of(dataset, self->largest),
           *theirs = json_or_fail(ours, err) ? publish_if_absent(waiter, name, ours, err) : NULL;
    const bool same = theirs && data_record_fits(theirs, dataset) && is_read_alike(theirs, ours);
    if (theirs && !same)
        error_set(err, ERROR_USAGE, 0,
                  "the data in %s (%zu training examples, checksum %s) differ from %s (%" PRId64
                  ", checksum %s); use the same copy, with the same labels, classes and groups, or "
                  "set another shared_dir, where branch_from can go on from this run%s",
                  self->config->data_path, dataset->counts[SPLIT_TRAIN], checksum, whose,
                  json_integer_at(theirs, "training_pictures"), json_text_at(theirs, "checksum"),
                  self->config->partition == PARTITION_OWN
                      ? ""
                      : ". Workers with different data need partition: own");
    json_decref(ours);
    json_decref(theirs);
    return same;
}

/* A checksum would confirm a guess at the data. So a site's own stays at home, and under privacy
 * that of common data does too. */
static bool agree_on(struct local_data *self, const struct waiter *waiter, const char *name,
                     const char *whose, struct error *err)
{
    const struct config *config = self->config;
    const struct checksum_text checksum = checksum_format(self->dataset->checksum);
    if (!waiter->run->home ||
        (config->partition != PARTITION_OWN && config->privacy == PRIVACY_NONE))
        return agree_with(self, waiter, name, checksum.text, whose, err);
    const struct run home = private_view(waiter->run);
    const struct waiter at_home = {&home, waiter->options, waiter->heartbeat};
    return agree_with(self, &at_home, name, checksum.text, whose, err) &&
           agree_with(self, waiter, name, WITHHELD, whose, err);
}

/* Two columns that had changed places would train without any other sign. */
static bool check_features(const json_t *theirs, const json_t *ours, size_t id, struct error *err)
{
    size_t place = 0;
    while (json_equal(json_array_get(theirs, place), json_array_get(ours, place)))
        place++;
    const char *there = json_string_value(json_array_get(theirs, place)),
               *here = json_string_value(json_array_get(ours, place));
    return (!there && !here) ||
           fail_usage(
               err,
               "feature %zu is '%s' at worker %zu, but '%s' here; give every site's table the "
               "same columns in the same order, in another shared_dir",
               place + 1, there ? there : "", id, here ? here : "");
}

/* Sites may have taken their classes from different places, such as the key and init_from. */
static bool meet_sites(struct local_data *self, struct waiter *waiter, struct error *err)
{
    json_t *states = rendezvous(waiter, "read their data", RENDEZVOUS_FILE, err), *site;
    bool agreed = states != NULL;
    size_t id;
    self->largest = 1;
    json_array_foreach (json_object_get(states, "sites"), id, site) {
        const json_t *classes = json_object_get(site, "classes");
        self->largest = max_size(
            self->largest, min_size((size_t)json_integer_at(site, "largest_partition"), INT32_MAX));
        if (data_record_has_run_classes(site) && !json_equal(classes, self->dataset->classes))
            agreed = fail_usage(err,
                                "worker %zu has other classes (%s); give every site the same key "
                                "classes, in another shared_dir",
                                id, sample_classes(classes).text);
        else if (data_record_has_run_classes(site))
            agreed &=
                check_features(json_object_get(site, "features"), self->dataset->features, id, err);
    }
    json_decref(states);
    return agreed;
}

bool local_data_agree(struct local_data *self, struct waiter *waiter, struct error *err)
{
    if (config_personalizes(self->config) && self->dataset->parent_data == OTHER_DATA)
        emit(waiter->run->events, EVENT_WARNING,
             "the local_tensors of this id were trained on other data");
    if (self->config->partition != PARTITION_OWN)
        return agree_on(self, waiter, DATA_FILE, "this run's", err);
    return agree_on(self, waiter, site_name(self->ids.first).text,
                    "those that this id began the run with", err) &&
           meet_sites(self, waiter, err);
}

static bool load_after_validation(struct local_data *self, struct selection rest, struct error *err)
{
    const struct selection selections[] = {
        whole_split(self->dataset, SPLIT_VALIDATION),
        {SPLIT_TRAIN, self->partitions.indices, self->partitions.starts[0]},
        rest,
    };
    images_release(&self->images);
    return images_load(&self->images, self->dataset, selections, COUNT_OF(selections),
                       self->form.shape, err);
}

bool local_data_load(struct local_data *self, struct error *err)
{
    const struct partitions *partitions = &self->partitions;
    const size_t first = partitions->starts[part_of(self, self->ids.first)],
                 end = partitions->starts[part_of(self, self->ids.last) + 1];
    return load_after_validation(
        self, (struct selection){SPLIT_TRAIN, partitions->indices + first, end - first}, err);
}

bool local_data_load_test(struct local_data *self, struct error *err)
{
    const struct selection test = whole_split(self->dataset, SPLIT_TEST);
    const bool loaded =
        self->is_testing || test.count == 0 || load_after_validation(self, test, err);
    self->is_testing = true;
    return loaded;
}

void local_data_release(struct local_data *self)
{
    dataset_destroy(self->dataset);
    partitions_release(&self->partitions);
    if (!self->is_lent)
        images_release(&self->images);
}

size_t validation_count(const struct local_data *self)
{
    return self->dataset->counts[SPLIT_VALIDATION] + self->partitions.starts[0];
}

struct images validation_images(const struct local_data *self)
{
    return images_slice(&self->images, 0, validation_count(self));
}

struct images test_images(const struct local_data *self)
{
    return images_slice(&self->images, validation_count(self), self->dataset->counts[SPLIT_TEST]);
}

struct images training_images(const struct local_data *self, int64_t id)
{
    const struct partitions *partitions = &self->partitions;
    size_t first =
        partitions->starts[part_of(self, id)] - partitions->starts[part_of(self, self->ids.first)];
    return images_slice(&self->images, validation_count(self) + first,
                        partition_size(partitions, part_of(self, id)));
}

size_t epoch_length(const struct local_data *self, int64_t id)
{
    return config_keeps_in_step(self->config)
               ? self->largest
               : partition_size(&self->partitions, part_of(self, id));
}
