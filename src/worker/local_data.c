#include "worker/local_data.h"

#include <stdlib.h>
#include <string.h>

#include "checkpoint/checksum.h"
#include "data/class_names.h"
#include "data/for_run.h"
#include "federation/branch.h"
#include "federation/rendezvous.h"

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
    if (config->validation_fraction > 0 && self->dataset->groups && validation_count(self) == 0)
        dataset_warn(self->dataset,
                     "there are too few groups (group_column) to hold one out for validation");
    return !is_needed || validation_count(self) > 0 ||
           fail_usage(err, "target_accuracy, patience and validate_every need validation pictures: "
                           "a validation_fraction above 0, or a val/ beside train/");
}

bool local_data_scan(struct local_data *self, const struct federation_options *federation,
                     struct error *err)
{
    *self = (struct local_data){federation->config, federation->ids};
    if (!(self->dataset = dataset_for_run(self->config, self->ids.first, federation->stop, err))) {
        err->kind = err->code == ENOENT ? ERROR_USAGE : err->kind;
        return fail_within(err, "data_path");
    }
    const struct dataset_index *dataset = self->dataset;
    const struct partition_options options = partition_options_from(self->config, dataset);
    dataset_warn_of_gaps(self->dataset, self->config);
    if (json_array_size(dataset->classes) < 2 && self->config->partition != PARTITION_OWN)
        return fail_usage(
            err, "%s has fewer than two classes (%s, from %s), so there is nothing to learn",
            dataset->path, sample_classes(dataset->classes).text, dataset->labelled_by);
    if (!partitions_create(&self->partitions, &options, dataset->labels[SPLIT_TRAIN],
                           dataset->counts[SPLIT_TRAIN], json_array_size(dataset->classes), err))
        return false;
    for (size_t i = 0; i < options.workers; i++)
        self->largest = max_size(self->largest, partition_size(&self->partitions, i));
    return check_apart(self, err) && check_validation(self, err);
}

/* Counts and names, but no images and no path. */
static json_t *describe(const struct local_data *self, const char *checksum)
{
    const struct dataset_index *dataset = self->dataset;
    return json_pack("{ss sI sI sI sO si}", "checksum", checksum, "training_pictures",
                     (json_int_t)dataset->counts[SPLIT_TRAIN], "test_pictures",
                     (json_int_t)dataset->counts[SPLIT_TEST], "largest_partition",
                     (json_int_t)self->largest, "classes", dataset->classes, READING_KEY,
                     READING_RULES);
}

static bool are_alike(const json_t *theirs, const json_t *ours)
{
    static const char *const keys[] = {"classes", "training_pictures", "test_pictures"};
    const char *there = json_text_at(theirs, "checksum"), *here = json_text_at(ours, "checksum");
    const bool is_known = strcmp(there, WITHHELD) != 0 && strcmp(here, WITHHELD) != 0;
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (!json_equal(json_object_get(theirs, keys[i]), json_object_get(ours, keys[i])))
            return false;
    return !is_known || strcmp(there, here) == 0;
}

static bool agree_with(struct local_data *self, const struct waiter *waiter, const char *name,
                       const char *checksum, const char *whose, struct error *err)
{
    json_t *ours = describe(self, checksum), *theirs = publish_if_absent(waiter, name, ours, err);
    bool same =
        theirs &&
        (are_alike(theirs, ours) ||
         fail_usage(err,
                    "the data in %s (%" PRId64 " training and %" PRId64
                    " test pictures, checksum %s) "
                    "differ from %s (%" PRId64 " and %" PRId64 ", checksum %s)",
                    self->config->data_path, json_integer_at(ours, "training_pictures"),
                    json_integer_at(ours, "test_pictures"), json_text_at(ours, "checksum"), whose,
                    json_integer_at(theirs, "training_pictures"),
                    json_integer_at(theirs, "test_pictures"), json_text_at(theirs, "checksum")));
    if (theirs && !same)
        error_append(err,
                     "; use the same copy, with the same labels and groups, or set another "
                     "shared_dir for a new run%s",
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
    const struct run home = run_at_home(waiter->run);
    const struct waiter at_home = {&home, waiter->options, waiter->heartbeat};
    return agree_with(self, &at_home, name, checksum.text, whose, err) &&
           agree_with(self, waiter, name, WITHHELD, whose, err);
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

/* A site whose classes are its own alone has perhaps taken the wrong part of its paths for them. */
static bool check_fits_in(const struct local_data *self, const json_t *sites, struct error *err)
{
    const struct dataset_index *dataset = self->dataset;
    json_t *theirs = json_object(), *site, *name;
    size_t id, index;
    json_array_foreach (sites, id, site)
        json_array_foreach (json_object_get(site, "classes"), index, name)
            if (id != (size_t)self->ids.first && json_is_string(name))
                tally_name(theirs, span_of(json_string_value(name)));
    const char *likelier = NULL, *reading;
    json_object_foreach (dataset->other_readings, reading, name)
        likelier = json_object_get(theirs, reading) ? reading : likelier;
    json_array_foreach (dataset->classes, index, name)
        likelier = json_object_get(theirs, json_string_value(name)) ? NULL : likelier;
    json_decref(theirs);
    return !likelier || self->config->class_from != FROM_AUTO ||
           fail_usage(err,
                      "no other site has any of our classes (%s, from %s), but one has '%s', which "
                      "our paths "
                      "could mean too. Put the pictures in train/%s/, or set class_from if they "
                      "are right; "
                      "if the classes change, all need another shared_dir",
                      sample_classes(dataset->classes).text, dataset->labelled_by, likelier,
                      likelier);
}

static void warn_of_other_data(const struct local_data *self, const struct run *run)
{
    const size_t place = self->config->partition == PARTITION_OWN ? (size_t)self->ids.first : 0;
    const char *before =
        json_string_value(json_array_get(json_object_get(run->branch, "data"), place));
    if (!before || !*before || strcmp(before, WITHHELD) == 0 ||
        strcmp(before, checksum_format(self->dataset->checksum).text) == 0)
        return;
    if (self->partitions.starts[0] > 0)
        emit(run->events, EVENT_WARNING,
             "the data have changed since the run of branch_from, so validation is drawn anew and "
             "may "
             "have pictures that the model was trained on; a val/ of the set's own avoids that");
    if (config_personalizes(self->config))
        emit(run->events, EVENT_WARNING, "the local_tensors of this id were trained on other data");
}

/* A branch goes on with its trunk's classes, even if some have no pictures any more. */
static bool adopt_classes(struct local_data *self, const struct run *run, json_t *classes,
                          struct error *err)
{
    json_t *inherited = json_object_get(run->branch, "classes");
    warn_of_other_data(self, run);
    if (!inherited)
        return !classes || dataset_relabel(self->dataset, classes, err);
    if (dataset_relabel(self->dataset, inherited, err))
        return true;
    error_append(err,
                 "; to add a class, use init_from in place of branch_from, in another shared_dir");
    return false;
}

bool local_data_agree(struct local_data *self, struct waiter *waiter, struct error *err)
{
    if (self->config->partition != PARTITION_OWN)
        return agree_on(self, waiter, DATA_FILE, "this run's", err) &&
               adopt_classes(self, waiter->run, NULL, err);
    if (!agree_on(self, waiter, site_name(self->ids.first).text,
                  "those that this id began the run with", err))
        return false;
    json_t *roll = rendezvous(waiter, "list their classes", RENDEZVOUS_FILE, err);
    json_t *classes = roll ? merge_sites(self, json_object_get(roll, "sites"), err) : NULL;
    const char *pair[2];
    if (classes && !find_alike_classes(self->dataset->classes, pair) &&
        find_alike_classes(classes, pair))
        emit(waiter->run->events, EVENT_WARNING,
             "the sites' classes '%s' and '%s' differ only in case or spacing, and are trained as "
             "two; "
             "if they are one, spell them alike and set another shared_dir",
             pair[0], pair[1]);
    bool agreed = classes && check_fits_in(self, json_object_get(roll, "sites"), err) &&
                  adopt_classes(self, waiter->run, classes, err);
    json_decref(classes);
    json_decref(roll);
    return agreed;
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
                       (size_t)self->config->image_size, err);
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
