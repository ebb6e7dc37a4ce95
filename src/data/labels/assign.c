#include "data/labels/assign.h"

#include <stdlib.h>

#include "data/class_names.h"
#include "data/identities.h"

/* Two names that would be printed alike must not become one class. */
static bool tally_classes(const struct dataset_index *dataset, json_t *all, json_t *trained,
                          struct error *err)
{
    FOR_EACH_FILE (file, &dataset->files) {
        if (file->is_left_out)
            continue;
        const struct span class = span_of(file->class);
        if (!is_printable(class))
            return fail_usage(
                err,
                "names such as %s are not UTF-8, or have control characters, so their "
                "classes cannot be told apart; rename them, or unpack with the right encoding",
                file->name);
        if (!tally_name(all, class) || (file->split == SPLIT_TRAIN && !tally_name(trained, class)))
            return fail_memory(err);
    }
    FOR_EACH_FILE (file, &dataset->files)
        if (file->is_left_out && file->is_relabelled && file->has_label_cell &&
            !json_object_get(all, file->class))
            return fail_usage(err,
                              "the class '%s' would be lost, since its pictures, such as %s, are "
                              "outside train/, val/ and test/",
                              file->class, file->name);
    return json_object_size(all) <= MAX_CLASSES ||
           fail_usage(err, "more than %d classes", MAX_CLASSES);
}

/* A model cannot get right what it never saw under that name, and its score would hide the cause.
 */
static bool check_untrained_classes(const struct dataset_index *dataset, json_t *trained,
                                    struct error *err)
{
    json_t *spellings = json_object(), *count;
    const char *name;
    json_object_foreach (trained, name, count) {
        char *loose = loose_spelling(name, err);
        json_object_set_new(spellings, loose, json_string(name));
        free(loose);
    }
    const struct data_file *stranger[SPLIT_COUNT] = {0};
    bool known[SPLIT_COUNT] = {0}, sound = true;
    FOR_EACH_FILE (file, &dataset->files) {
        const bool is_trained = json_object_get(trained, file->class);
        char *loose = is_trained || !sound ? NULL : loose_spelling(file->class, err);
        if (json_object_get(spellings, loose))
            sound = fail_usage(
                err, "%s is a '%s', which the training examples spell '%s'; spell them alike",
                file->name, file->class, json_text_at(spellings, loose));
        free(loose);
        known[file->split] |= is_trained;
        stranger[file->split] = file;
    }
    json_decref(spellings);
    for (enum split split = 0; sound && split < SPLIT_COUNT; split++)
        if (stranger[split] && !known[split] && json_object_size(trained) > 0)
            sound = fail_usage(err,
                               "no %s example is of a class that is trained (%s): %s is a '%s'. "
                               "Name them alike, or set class_from",
                               split_name(split), sample_classes(trained).text,
                               stranger[split]->name, stranger[split]->class);
    return sound;
}

/* Classes are numbered in the order of their names. */
static bool assign_labels(struct dataset_index *dataset, json_t *all, struct error *err)
{
    if (!(dataset->classes = json_sorted_keys(all, err)))
        return false;
    size_t label;
    const json_t *name;
    json_array_foreach (dataset->classes, label, name)
        json_integer_set(json_object_get(all, json_string_value(name)), (json_int_t)label);
    FOR_EACH_FILE (file, &dataset->files)
        file->labels[0] = (uint32_t)json_integer_at(all, file->class);
    return true;
}

static bool has_groups(const struct dataset_index *dataset)
{
    FOR_EACH_FILE (file, &dataset->files)
        if (file->group)
            return true;
    return false;
}

static bool check_one_side(const struct data_file *first, const struct data_file *other,
                           struct error *err)
{
    return first->split == other->split ||
           fail_usage(
               err,
               "the table's lines %zu and %zu put one group (group_column) among both the %s and "
               "the %s examples: %s and %s. Keep it on one side, or set group_column: none",
               first->line, other->line, split_name(first->split), split_name(other->split),
               first->name, other->name);
}

/* A group's number is the place of its first training image. */
static bool assign_groups(struct dataset_index *dataset, struct error *err)
{
    const struct data_file *files = dataset->files.items;
    const size_t count = dataset->files.count;
    const bool are_clients = dataset->options.groups_are_clients;
    struct member *members = allocate(count, sizeof *members, err);
    uint32_t *places = allocate(count, sizeof *places, err), trained = 0;
    bool assigned = members && places && (dataset->groups = allocate(count, sizeof *places, err));
    for (uint32_t i = 0; assigned && i < count; i++) {
        members[i] = (struct member){files[i].group, i};
        places[i] = files[i].split == SPLIT_TRAIN ? trained++ : UINT32_MAX;
        assigned =
            files[i].group || (files[i].split != SPLIT_TRAIN && !dataset->options.group_column) ||
            fail_usage(
                err,
                "%s has no row in the table, and so no group; add one, or set group_column: none",
                files[i].name);
    }
    if (assigned)
        qsort(members, count, sizeof *members, by_key_and_image);
    for (size_t i = 0, first = 0; assigned && i < count; i++) {
        /* A client's other examples may come before its first for training. */
        const bool gives_way = are_clients && places[members[first].image] == UINT32_MAX;
        first = members[i].key == members[first].key && !gives_way ? first : i;
        const uint32_t leader = members[first].image, image = members[i].image;
        if (places[image] != UINT32_MAX && places[leader] != UINT32_MAX)
            dataset->groups[places[image]] = places[leader];
        else if (members[i].key && !are_clients)
            assigned = check_one_side(&files[leader], &files[image], err);
    }
    free(members);
    free(places);
    return assigned;
}

static bool assign_classes(struct dataset_index *dataset, struct error *err)
{
    json_t *all = json_object(), *trained = json_object();
    bool done = tally_classes(dataset, all, trained, err);
    dataset_drop_left_out(dataset);
    done =
        done && check_untrained_classes(dataset, trained, err) && assign_labels(dataset, all, err);
    json_decref(all);
    json_decref(trained);
    return done;
}

bool assign_numbers(struct dataset_index *dataset, struct error *err)
{
    const struct data_options *options = &dataset->options;
    FOR_EACH_FILE (file, &dataset->files) {
        if (!(file->labels = allocate(1, sizeof *file->labels, err)))
            return false;
        file->label_count = 1;
    }
    if (options->task == TASK_MULTICLASS && !options->is_unlabelled &&
        !assign_classes(dataset, err))
        return false;
    dataset_drop_left_out(dataset);
    return options->is_unlabelled || !has_groups(dataset) || assign_groups(dataset, err);
}
