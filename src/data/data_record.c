#include "data/data_record.h"

#include <stdlib.h>
#include <string.h>

#include "checkpoint/checksum.h"
#include "data/identities.h"
#include "privacy/private_dir.h"
#include "run/branch.h"

enum { RECORD_VERSION = 3 };

static const char *const rule_names[] = {"none", "images", "groups", "shuffled"};

static size_t stored_count(const struct dataset_index *dataset, enum split split)
{
    return dataset->counts[split] + dataset->copies[split];
}

json_t *data_record_of(const struct dataset_index *dataset, size_t largest_partition)
{
    return json_pack("{si ss sI sI sI sO sO* s{ss sO*}}", "reading", RECORD_VERSION, "checksum",
                     checksum_format(dataset->checksum).text, "training_pictures",
                     (json_int_t)stored_count(dataset, SPLIT_TRAIN), "test_pictures",
                     (json_int_t)stored_count(dataset, SPLIT_TEST), "largest_partition",
                     (json_int_t)largest_partition, "classes", dataset->classes, "features",
                     dataset->features, "holdout", "rule", rule_names[dataset->holdout.rule],
                     "exceptions", dataset->holdout.exceptions);
}

/* Whether some people have such examples, but fewer than min_cell; or memory is short. */
static bool are_few(const struct dataset_index *dataset, enum split split, const bool *marks,
                    const struct config *config)
{
    struct member *members = draw_members(dataset, split, 0, &(struct error){0});
    int64_t people = 0;
    for (size_t i = 0; members && i < dataset->counts[split]; i++)
        people += (!marks || marks[members[i].image]) &&
                  (i == 0 || !has_people(dataset) || members[i - 1].key != members[i].key);
    const bool few = !members || (people > 0 && people < config->min_cell);
    free(members);
    return few;
}

json_t *data_record_withheld(const struct dataset_index *dataset, size_t largest_partition,
                             const struct config *config)
{
    json_t *record = data_record_of(dataset, largest_partition);
    if (json_object_set_new(record, "checksum", json_string(WITHHELD)) != 0) {
        json_decref(record);
        return NULL;
    }
    json_object_del(record, "holdout");
    if (config->privacy == PRIVACY_NONE && dataset->parent_data == SAME_DATA)
        json_object_set_new(record, AS_PARENT_KEY, json_true());
    if (are_few(dataset, SPLIT_TEST, NULL, config))
        json_object_del(record, "test_pictures");
    /* With the size of its partition, that would tell how many are held out. */
    if (config->partition == PARTITION_OWN && dataset->holdout.marks &&
        are_few(dataset, SPLIT_TRAIN, dataset->holdout.marks, config))
        json_object_del(record, "training_pictures");
    if (config->privacy == PRIVACY_NONE)
        return record;
    json_object_del(record, "test_pictures");
    if (config->partition == PARTITION_OWN) /* Else it is all that shows the data to be common. */
        json_object_del(record, "training_pictures");
    if (!config_keeps_in_step(config))
        json_object_del(record, "largest_partition");
    return record;
}

static bool has_count(const json_t *record, const char *key, size_t count)
{
    return !json_object_get(record, key) || (size_t)json_integer_at(record, key) == count;
}

static bool is_withheld(const json_t *record)
{
    return strcmp(json_text_at(record, "checksum"), WITHHELD) == 0;
}

bool data_record_fits(const json_t *record, const struct dataset_index *dataset)
{
    return has_count(record, "training_pictures", stored_count(dataset, SPLIT_TRAIN)) &&
           has_count(record, "test_pictures", stored_count(dataset, SPLIT_TEST)) &&
           (is_withheld(record) ||
            strcmp(json_text_at(record, "checksum"), checksum_format(dataset->checksum).text) == 0);
}

enum likeness data_record_compare(const json_t *record, const struct dataset_index *dataset)
{
    if (record && !data_record_fits(record, dataset))
        return OTHER_DATA;
    return record && !is_withheld(record) ? SAME_DATA : UNKNOWN_DATA;
}

bool data_record_has_run_classes(const json_t *record)
{
    return json_integer_at(record, "reading") >= RECORD_VERSION;
}

bool data_record_holdout(const json_t *record, struct holdout *holdout)
{
    const json_t *stored = json_object_get(record, "holdout");
    for (enum holdout_rule rule = 0; rule < COUNT_OF(rule_names); rule++) {
        if (strcmp(json_text_at(stored, "rule"), rule_names[rule]) == 0) {
            *holdout = (struct holdout){rule, json_incref(json_object_get(stored, "exceptions"))};
            return true;
        }
    }
    return false;
}

/* A worker with data of its own kind lists no classes, and has nothing to tell. */
static json_t *read_record(struct storage *shared, struct storage *home, const char *name)
{
    struct error ignored;
    json_t *record = file_read_json(shared, name, &ignored),
           *whole = home && is_withheld(record) ? file_read_json(home, name, &ignored) : NULL;
    if (!whole && json_object_get(record, "classes"))
        return record;
    json_decref(record);
    return whole;
}

json_t *data_record_find(struct storage *storage, const json_t *run, const struct config *config,
                         int64_t id, const struct dataset_index *dataset)
{
    const json_t *settings = json_object_get(run, "settings");
    struct private_folder folder;
    struct error ignored;
    char *private_dir;
    const bool has_home =
        private_dir_of(config, true, &private_dir, &ignored) && private_dir &&
        private_folder_find(&folder, private_dir, json_text_at(run, "run"), storage);
    struct storage *home = has_home ? &folder.storage : NULL;
    free(private_dir);
    if (strcmp(json_text_at(settings, "partition"), "own") != 0)
        return read_record(storage, home, DATA_FILE);
    if (id >= 0)
        return read_record(storage, home, site_name(id).text);
    for (id = 0; id < config->num_partitions; id++) {
        json_t *record = read_record(storage, home, site_name(id).text);
        if (record && !is_withheld(record) && data_record_fits(record, dataset))
            return record;
        json_decref(record);
    }
    return NULL;
}
