#include "data/dataset_index.h"

#include <float.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/json.h"
#include "data/class_names.h"

const char *split_name(enum split split)
{
    static const char *const names[] = {"training", "test", "validation"};
    return names[split];
}

struct data_options data_options_from(const struct config *config)
{
    return (struct data_options){config->labels_path,
                                 config->file_column,
                                 json_string_value(json_array_get(config->label_column, 0)),
                                 config->group_column,
                                 config->split_column,
                                 config->ignore,
                                 (enum class_source)config->class_from,
                                 preparation_from(config),
                                 config->label_column,
                                 (enum task)config->task,
                                 config->partition == PARTITION_GROUP,
                                 config_shape(config).height == 1,
                                 json_array_size(config->classes) > 0,
                                 .keeps_numbers = config->keeps_numbers};
}

const char *task_name(enum task task)
{
    static const char *const names[] = {"multiclass", "multilabel", "regression", "segmentation"};
    return names[task];
}

bool check_target(double target, enum task task, struct error *err)
{
    if (task == TASK_MULTILABEL && target != 0 && target != 1)
        return fail_damaged(err, "task: multilabel takes targets of 0 or 1, and not %g", target);
    return fabs(target) <= FLT_MAX ||
           fail_damaged(err, "the target %g is no finite float32", target);
}

/* A pattern may begin at any folder, and one that names a folder takes all that is in it. */
bool is_ignored(const struct data_options *options, const char *name)
{
    size_t index;
    const json_t *entry;
    json_array_foreach (options->ignore, index, entry) {
        const char *pattern = json_string_value(entry);
        pattern += starts_with(pattern, "./") ? strlen("./") : 0;
        char bare[PATH_MAX];
        snprintf(bare, sizeof bare, "%.*s", (int)strlen(pattern) - ends_with(pattern, "/"),
                 pattern);
        for (const char *tail = name; tail; tail = strchr(tail, '/')) {
            tail += *tail == '/';
            if (fnmatch(bare, tail, FNM_LEADING_DIR) == 0 || strcmp(bare, tail) == 0)
                return true;
        }
    }
    return false;
}

bool is_ignored_column(const struct data_options *options, const char *heading)
{
    for (size_t i = 0; i < json_array_size(options->ignore); i++)
        if (spelt_alike(json_string_value(json_array_get(options->ignore, i)), heading))
            return true;
    return is_ignored(options, heading);
}

bool names_column(const char *key)
{
    return key && strcasecmp(key, "none") != 0;
}

bool check_knows_people(const struct dataset_index *dataset, const struct config *config,
                        struct error *err)
{
    return config->privacy != PRIVACY_PERSON || has_people(dataset) ||
           fail_usage(err,
                      "privacy: person needs to know whose each example is, and %s has no groups; "
                      "set group_column",
                      dataset->path);
}

void data_file_release(struct data_file *file)
{
    free(file->name);
    free(file->source);
    free(file->labels);
    free(file->targets.data);
    free(file->hashes);
    json_decref(file->class_names);
    free(file->text.data);
    free(file->numbers.data);
    free(file->fault);
}

void file_list_release(struct file_list *list)
{
    FOR_EACH_FILE (file, list)
        data_file_release(file);
    free(list->items);
    *list = (struct file_list){0};
}

bool file_list_add(struct file_list *list, struct data_file file, struct error *err)
{
    struct data_file *items = grow(list->items, &list->capacity, list->count + 1, sizeof file, err);
    if (!items) {
        data_file_release(&file);
        return false;
    }
    list->items = items;
    items[list->count++] = file;
    return true;
}

static int by_name(const void *first, const void *second)
{
    return strcmp(((const struct data_file *)first)->name,
                  ((const struct data_file *)second)->name);
}

void file_list_sort(struct file_list *list)
{
    if (list->count > 0)
        qsort(list->items, list->count, sizeof *list->items, by_name);
}

struct data_file *file_list_from(const struct file_list *list, const char *name)
{
    size_t low = 0;
    for (size_t high = list->count; low < high;) {
        const size_t middle = low + (high - low) / 2;
        if (strcmp(list->items[middle].name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return list->items + low;
}

void dataset_destroy(struct dataset_index *dataset)
{
    if (!dataset)
        return;
    file_list_release(&dataset->files);
    file_list_release(&dataset->others);
    file_list_release(&dataset->masks.files);
    free(dataset->masks.path);
    for (size_t split = 0; split < SPLIT_COUNT; split++) {
        free(dataset->labels[split]);
        free(dataset->targets[split]);
        free(dataset->identities[split]);
        free(dataset->places[split]);
    }
    json_decref(dataset->holdout.exceptions);
    free(dataset->holdout.marks);
    free(dataset->groups);
    free(dataset->columns.data);
    json_decref(dataset->classes);
    json_decref(dataset->features);
    json_decref(dataset->kept_names);
    json_decref(dataset->inferences);
    json_decref(dataset->warnings);
    json_decref(dataset->omissions);
    free(dataset->path);
    free(dataset);
}

const char *dataset_keep_name(struct dataset_index *dataset, struct span name, struct error *err)
{
    char key[PATH_MAX];
    snprintf(key, sizeof key, "%.*s", SPAN(name));
    if (!dataset->kept_names)
        dataset->kept_names = json_object();
    if (!json_object_get(dataset->kept_names, key))
        json_object_set_new_nocheck(dataset->kept_names, key, json_string_nocheck(key));
    return json_string_value(json_or_fail(json_object_get(dataset->kept_names, key), err));
}

void dataset_warn(struct dataset_index *dataset, const char *format, ...)
{
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    json_array_append_new(dataset->warnings, json_safe_string(text));
}

void dataset_leave_out(struct dataset_index *dataset, struct data_file *file, const char *reason,
                       ...)
{
    char text[512];
    va_list arguments;
    va_start(arguments, reason);
    vsnprintf(text, sizeof text, reason, arguments);
    va_end(arguments);
    json_t *tally = json_object_get(dataset->omissions, make_printable(text));
    if (tally)
        json_integer_set(json_object_get(tally, "files"), json_integer_at(tally, "files") + 1);
    else
        json_object_set_new(
            dataset->omissions, text,
            json_pack("{si so}", "files", 1, "example", json_safe_string(file->name)));
    dataset->skipped++;
    file->is_left_out = true;
}

void dataset_drop_left_out(struct dataset_index *dataset)
{
    size_t kept = 0;
    FOR_EACH_FILE (file, &dataset->files) {
        if (file->is_left_out)
            data_file_release(file);
        else
            dataset->files.items[kept++] = *file;
    }
    dataset->files.count = kept;
}

json_t *dataset_names(const struct dataset_index *dataset, enum split split, struct error *err)
{
    json_t *names = json_array();
    size_t next = 0;
    FOR_EACH_FILE (file, &dataset->files) {
        for (size_t i = 0; file->split == split && i < file->images; i++) {
            if (next == dataset->counts[split] || dataset->places[split][next] != file->first + i)
                continue;
            char name[PATH_MAX] = "";
            append_text(name, sizeof name, "%s%s", file->name,
                        file->hashes ? name_of("[%zu]", i).text : "");
            names = json_appended(names, json_safe_string(name));
            next++;
        }
    }
    return json_or_fail(names, err);
}

json_t *count_labels(const uint32_t *labels, const uint32_t *indices, size_t count, size_t classes)
{
    json_t *counts = json_array();
    for (size_t label = 0; label < classes; label++)
        counts = json_appended(counts, json_integer(0));
    for (size_t i = 0; i < count; i++) {
        json_t *entry = json_array_get(counts, labels[indices ? indices[i] : i]);
        json_integer_set(entry, json_integer_value(entry) + 1);
    }
    return counts;
}
