#include "data/catalog.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "checkpoint/checksum.h"
#include "data/format.h"
#include "fs/walk.h"

enum { MOST_FAULTS_LISTED = 5, MOST_PICTURES = 1 << 30 };

static const struct format *const formats[] = {
    &picture_format, &cifar_binary_format, &cifar_python_format, &idx_format, &pack_format,
};

static void release_file(struct data_file *file)
{
    free(file->name);
    free(file->labels);
    free(file->fault);
    json_decref(file->class_names);
}

void catalog_destroy(struct catalog *catalog)
{
    if (!catalog)
        return;
    for (size_t i = 0; i < catalog->file_count; i++)
        release_file(&catalog->files[i]);
    for (size_t split = 0; split < SPLIT_COUNT; split++)
        free(catalog->labels[split]);
    json_decref(catalog->classes);
    free(catalog->files);
    free(catalog->path);
    free(catalog);
}

static void skip(struct catalog *catalog, const char *name)
{
    if (catalog->skipped++ == 0 || strcmp(name, catalog->skipped_example) < 0)
        snprintf(catalog->skipped_example, sizeof catalog->skipped_example, "%s", name);
}

/* A fault is only noted for now: the file may turn out to be no part of the set. */
static bool examine(struct data_file *file, const struct bytes *bytes, struct error *err)
{
    struct contents contents = {0};
    bool sound = file->format->read(base_name(file->name), bytes, false, &contents, err);
    file->checksum = checksum_add(0, bytes->data, bytes->size);
    file->pictures = contents.pictures;
    file->labels = contents.labels;
    file->label_count = contents.label_count;
    file->class_names = contents.class_names;
    free(contents.storage.data);
    return sound || (err->kind == ERROR_DAMAGED && (file->fault = duplicate(err->message, err)));
}

static bool visit(void *context, struct walk *walk, const char *name, struct error *err)
{
    struct catalog *catalog = context;
    if (catalog->stop && *catalog->stop)
        return fail_stopped(err);
    struct data_file file = {.name = (char *)name, .root_length = (size_t)(base_name(name) - name)};
    for (size_t i = 0; !file.format && i < COUNT_OF(formats); i++)
        file.format = formats[i]->claims(&file) ? formats[i] : NULL;
    if (!file.format) {
        skip(catalog, name);
        return true;
    }
    struct data_file *files =
        grow(catalog->files, &catalog->capacity, catalog->file_count + 1, sizeof file, err);
    if (!files)
        return false;
    catalog->files = files;
    const struct bytes *bytes = walk_read(walk, MOST_DATA_FILE_BYTES, err);
    if (!bytes || !(file.name = duplicate(name, err)))
        return false;
    files[catalog->file_count++] = file;
    return examine(&files[catalog->file_count - 1], bytes, err);
}

static int by_name(const void *first, const void *second)
{
    return strcmp(((const struct data_file *)first)->name,
                  ((const struct data_file *)second)->name);
}

static size_t length_unzipped(const char *name)
{
    return strlen(name) - (ends_with_ignoring_case(name, ".gz") ? strlen(".gz") : 0);
}

/* torchvision keeps each file beside its gzipped twin, and an archive can hold a name twice. */
static bool repeats(const struct data_file *file, const struct data_file *previous)
{
    size_t length = length_unzipped(file->name);
    return length == length_unzipped(previous->name) &&
           strncmp(file->name, previous->name, length) == 0 && file->checksum == previous->checksum;
}

static void drop_unused_files(struct catalog *catalog)
{
    bool any_placed = false;
    for (size_t i = 0; i < catalog->file_count; i++)
        any_placed |= !catalog->files[i].loose;
    size_t kept = 0;
    for (size_t i = 0; i < catalog->file_count; i++) {
        struct data_file file = catalog->files[i];
        catalog->files[i] = (struct data_file){0};
        if (file.loose && any_placed)
            skip(catalog, file.name);
        if ((file.loose && any_placed) || (kept > 0 && repeats(&file, &catalog->files[kept - 1])))
            release_file(&file);
        else
            catalog->files[kept++] = file;
    }
    catalog->file_count = kept;
}

static bool check_files(const struct catalog *catalog, struct error *err)
{
    const struct data_file *first = catalog->files;
    char list[sizeof err->message] = "";
    size_t faults = 0;
    for (const struct data_file *file = first; file < first + catalog->file_count; file++) {
        if (!file->loose &&
            (file->format != first->format || file->root_length != first->root_length ||
             strncmp(file->name, first->name, first->root_length) != 0))
            return fail_usage(err,
                              "it holds more than one data set (%s, %s); name the folder of one",
                              first->name, file->name);
        if (file > first && by_name(file, file - 1) == 0)
            return fail_damaged(err, "it holds two different files named %s", file->name);
        if (file->fault && faults++ < MOST_FAULTS_LISTED)
            append_text(list, sizeof list, "%s: %s; ", file->name, file->fault);
    }
    if (faults > MOST_FAULTS_LISTED)
        append_text(list, sizeof list, "and %zu more; ", faults - MOST_FAULTS_LISTED);
    return faults == 0 ||
           fail_damaged(err, "%sreplace or remove %s", list, faults == 1 ? "it" : "them");
}

static bool gather_split(struct catalog *catalog, enum split split, struct error *err)
{
    struct bytes labels = {0};
    bool gathered = true;
    for (size_t i = 0; gathered && i < catalog->file_count; i++) {
        struct data_file *file = &catalog->files[i];
        if (file->split != split)
            continue;
        file->first = catalog->counts[split];
        catalog->counts[split] += file->pictures;
        gathered =
            bytes_append(&labels, file->labels, file->label_count * sizeof *file->labels, err);
        free(file->labels);
        file->labels = NULL;
    }
    catalog->labels[split] = (void *)labels.data;
    size_t count = labels.size / sizeof(uint32_t);
    return gathered &&
           (count <= MOST_PICTURES || fail_damaged(err, "more than %d pictures", MOST_PICTURES)) &&
           (count == catalog->counts[split] ||
            fail_damaged(err, "it has %zu %s pictures but %zu labels for them",
                         catalog->counts[split], split == SPLIT_TRAIN ? "training" : "test",
                         count));
}

/* Classes that no file names are called by their numbers. */
static bool name_classes(struct catalog *catalog, struct error *err)
{
    size_t needed = 0;
    for (size_t split = 0; split < SPLIT_COUNT; split++)
        for (size_t i = 0; i < catalog->counts[split]; i++)
            needed = max_size(needed, (size_t)catalog->labels[split][i] + 1);
    for (size_t i = 0; i < catalog->file_count && !catalog->classes; i++)
        catalog->classes = json_incref(catalog->files[i].class_names);
    if (needed > (catalog->classes ? json_array_size(catalog->classes) : MOST_CLASSES))
        return fail_damaged(err, "it has the label %zu, but not so many classes", needed - 1);
    if (!catalog->classes)
        catalog->classes = json_array();
    while (json_array_size(catalog->classes) < needed)
        if (json_array_append_new(catalog->classes,
                                  json_sprintf("%zu", json_array_size(catalog->classes))) != 0)
            return fail_memory(err);
    return true;
}

static bool organise(struct catalog *catalog, struct error *err)
{
    if (catalog->file_count == 0)
        return fail_usage(
            err, "no data set found; expected train/ and test/ with JPEG or PNG pictures, CIFAR-10 "
                 "batches or IDX files, in a folder, .tar.gz or .zip");
    qsort(catalog->files, catalog->file_count, sizeof *catalog->files, by_name);
    drop_unused_files(catalog);
    catalog->format = catalog->files[0].format;
    if (!check_files(catalog, err) ||
        (catalog->format->label && !catalog->format->label(catalog, err)) ||
        !gather_split(catalog, SPLIT_TRAIN, err) || !gather_split(catalog, SPLIT_TEST, err) ||
        !name_classes(catalog, err))
        return false;
    for (size_t i = 0; i < catalog->file_count; i++) {
        const struct data_file *file = &catalog->files[i];
        catalog->checksum = checksum_add(catalog->checksum, file->name + file->root_length,
                                         length_unzipped(file->name + file->root_length));
        catalog->checksum = checksum_add(catalog->checksum, &file->checksum, sizeof file->checksum);
    }
    return true;
}

struct catalog *catalog_scan(const char *path, const volatile sig_atomic_t *stop, struct error *err)
{
    struct catalog *catalog = allocate(1, sizeof *catalog, err);
    if (!catalog)
        return NULL;
    catalog->stop = stop;
    if ((catalog->path = duplicate(path, err)) && walk_files(path, visit, catalog, err) &&
        (organise(catalog, err) || fail_within(err, "%s", path)))
        return catalog;
    catalog_destroy(catalog);
    return NULL;
}

const char *catalog_format_name(const struct catalog *catalog)
{
    return catalog->format->name;
}

bool catalog_relabel(struct catalog *catalog, json_t *classes, struct error *err)
{
    uint32_t *new_label = allocate(json_array_size(catalog->classes), sizeof *new_label, err);
    if (!new_label)
        return false;
    size_t old;
    const json_t *name;
    json_array_foreach (catalog->classes, old, name) {
        while (new_label[old] < json_array_size(classes) &&
               !json_equal(name, json_array_get(classes, new_label[old])))
            new_label[old]++;
        if (new_label[old] == json_array_size(classes)) {
            free(new_label);
            return fail_usage(err, "%s has the class '%s', which the model does not", catalog->path,
                              json_string_value(name));
        }
    }
    for (size_t split = 0; split < SPLIT_COUNT; split++)
        for (size_t i = 0; i < catalog->counts[split]; i++)
            catalog->labels[split][i] = new_label[catalog->labels[split][i]];
    free(new_label);
    json_incref(classes);
    json_decref(catalog->classes);
    catalog->classes = classes;
    return true;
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
