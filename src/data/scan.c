#include "data/scan.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "checkpoint/checksum.h"
#include "data/format.h"
#include "fs/walk.h"

enum { MAX_FAULTS_LISTED = 5, MAX_IMAGES = 1 << 30 };

static const struct format *const formats[] = {
    &image_format, &cifar_binary_format, &cifar_python_format, &idx_format, &pack_format,
};

static void skip(struct dataset_index *dataset, const char *name)
{
    if (dataset->skipped++ == 0 || strcmp(name, dataset->skipped_example) < 0)
        snprintf(dataset->skipped_example, sizeof dataset->skipped_example, "%s", name);
}

/* A fault is only noted for now: the file may turn out to be no part of the set. */
static bool examine(struct data_file *file, const struct bytes *bytes, struct error *err)
{
    struct contents contents = {0};
    bool sound = file->format->read(base_name(file->name), bytes, false, &contents, err);
    file->checksum = checksum_add(0, bytes->data, bytes->size);
    file->images = contents.images;
    file->labels = contents.labels;
    file->label_count = contents.label_count;
    file->class_names = contents.class_names;
    free(contents.storage.data);
    return sound || (err->kind == ERROR_DAMAGED && (file->fault = duplicate(err->message, err)));
}

static bool visit(void *context, struct walk *walk, const char *name, struct error *err)
{
    struct dataset_index *dataset = context;
    if (dataset->stop && *dataset->stop)
        return fail_stopped(err);
    struct data_file file = {.name = (char *)name, .root_length = (size_t)(base_name(name) - name)};
    for (size_t i = 0; !file.format && i < COUNT_OF(formats); i++)
        file.format = formats[i]->claims(&file) ? formats[i] : NULL;
    if (!file.format) {
        skip(dataset, name);
        return true;
    }
    struct data_file *files =
        grow(dataset->files, &dataset->capacity, dataset->file_count + 1, sizeof file, err);
    if (!files)
        return false;
    dataset->files = files;
    const struct bytes *bytes = walk_read(walk, MAX_DATA_FILE_BYTES, err);
    if (!bytes || !(file.name = duplicate(name, err)))
        return false;
    files[dataset->file_count++] = file;
    return examine(&files[dataset->file_count - 1], bytes, err);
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

static void drop_unused_files(struct dataset_index *dataset)
{
    bool any_placed = false;
    for (size_t i = 0; i < dataset->file_count; i++)
        any_placed |= !dataset->files[i].loose;
    size_t kept = 0;
    for (size_t i = 0; i < dataset->file_count; i++) {
        struct data_file file = dataset->files[i];
        dataset->files[i] = (struct data_file){0};
        if (file.loose && any_placed)
            skip(dataset, file.name);
        if ((file.loose && any_placed) || (kept > 0 && repeats(&file, &dataset->files[kept - 1])))
            data_file_release(&file);
        else
            dataset->files[kept++] = file;
    }
    dataset->file_count = kept;
}

static bool check_files(const struct dataset_index *dataset, struct error *err)
{
    const struct data_file *first = dataset->files;
    char list[sizeof err->message] = "";
    size_t faults = 0;
    for (const struct data_file *file = first; file < first + dataset->file_count; file++) {
        if (!file->loose &&
            (file->format != first->format || file->root_length != first->root_length ||
             strncmp(file->name, first->name, first->root_length) != 0))
            return fail_usage(err,
                              "it holds more than one data set (%s, %s); name the folder of one",
                              first->name, file->name);
        if (file > first && by_name(file, file - 1) == 0)
            return fail_damaged(err, "it holds two different files named %s", file->name);
        if (file->fault && faults++ < MAX_FAULTS_LISTED)
            append_text(list, sizeof list, "%s: %s; ", file->name, file->fault);
    }
    if (faults > MAX_FAULTS_LISTED)
        append_text(list, sizeof list, "and %zu more; ", faults - MAX_FAULTS_LISTED);
    return faults == 0 ||
           fail_damaged(err, "%sreplace or remove %s", list, faults == 1 ? "it" : "them");
}

static bool gather_split(struct dataset_index *dataset, enum split split, struct error *err)
{
    struct bytes labels = {0};
    bool gathered = true;
    for (size_t i = 0; gathered && i < dataset->file_count; i++) {
        struct data_file *file = &dataset->files[i];
        if (file->split != split)
            continue;
        file->first = dataset->counts[split];
        dataset->counts[split] += file->images;
        gathered =
            bytes_append(&labels, file->labels, file->label_count * sizeof *file->labels, err);
        free(file->labels);
        file->labels = NULL;
    }
    dataset->labels[split] = (void *)labels.data;
    size_t count = labels.size / sizeof(uint32_t);
    return gathered &&
           (count <= MAX_IMAGES || fail_damaged(err, "more than %d pictures", MAX_IMAGES)) &&
           (count == dataset->counts[split] ||
            fail_damaged(err, "it has %zu %s pictures but %zu labels for them",
                         dataset->counts[split], split == SPLIT_TRAIN ? "training" : "test",
                         count));
}

/* Classes that no file names are called by their numbers. */
static bool name_classes(struct dataset_index *dataset, struct error *err)
{
    size_t needed = 0;
    for (size_t split = 0; split < SPLIT_COUNT; split++)
        for (size_t i = 0; i < dataset->counts[split]; i++)
            needed = max_size(needed, (size_t)dataset->labels[split][i] + 1);
    for (size_t i = 0; i < dataset->file_count && !dataset->classes; i++)
        dataset->classes = json_incref(dataset->files[i].class_names);
    if (needed > (dataset->classes ? json_array_size(dataset->classes) : MAX_CLASSES))
        return fail_damaged(err, "it has the label %zu, but not so many classes", needed - 1);
    if (!dataset->classes)
        dataset->classes = json_array();
    while (json_array_size(dataset->classes) < needed)
        if (json_array_append_new(dataset->classes,
                                  json_sprintf("%zu", json_array_size(dataset->classes))) != 0)
            return fail_memory(err);
    return true;
}

static bool organise(struct dataset_index *dataset, struct error *err)
{
    if (dataset->file_count == 0)
        return fail_usage(
            err, "no data set found; expected train/ and test/ with JPEG or PNG pictures, CIFAR-10 "
                 "batches or IDX files, in a folder, .tar.gz or .zip");
    qsort(dataset->files, dataset->file_count, sizeof *dataset->files, by_name);
    drop_unused_files(dataset);
    dataset->format = dataset->files[0].format;
    if (!check_files(dataset, err) ||
        (dataset->format->label && !dataset->format->label(dataset, err)) ||
        !gather_split(dataset, SPLIT_TRAIN, err) || !gather_split(dataset, SPLIT_TEST, err) ||
        !name_classes(dataset, err))
        return false;
    for (size_t i = 0; i < dataset->file_count; i++) {
        const struct data_file *file = &dataset->files[i];
        dataset->checksum = checksum_add(dataset->checksum, file->name + file->root_length,
                                         length_unzipped(file->name + file->root_length));
        dataset->checksum = checksum_add(dataset->checksum, &file->checksum, sizeof file->checksum);
    }
    return true;
}

struct dataset_index *dataset_scan(const char *path, const volatile sig_atomic_t *stop,
                                   struct error *err)
{
    struct dataset_index *dataset = allocate(1, sizeof *dataset, err);
    if (!dataset)
        return NULL;
    dataset->stop = stop;
    if ((dataset->path = duplicate(path, err)) && walk_files(path, visit, dataset, err) &&
        (organise(dataset, err) || fail_within(err, "%s", path)))
        return dataset;
    dataset_destroy(dataset);
    return NULL;
}

const char *dataset_format_name(const struct dataset_index *dataset)
{
    return dataset->format->name;
}
