#include "data/labels/unused.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "data/class_names.h"
#include "data/file_kinds.h"
#include "data/labels/label_conflicts.h"
#include "data/labels/roles.h"

#define LABEL_WORDS "label labels imagelabels annotation annotations annos groundtruth metadata"
#define SPLIT_WORDS                                                                             \
    "split splits fold folds setid partition holdout train test val valid validation trainval " \
    "testlist"
#define GROUP_WORDS "patient patients subject subjects groups"

bool fail_unless_ignored(const char *name, struct error *err)
{
    json_t *pattern = json_safe_string(name);
    char *quoted = json_dumps(pattern, JSON_ENCODE_ANY);
    error_append(err, ". To pass it over, set ignore: [%s]", quoted ? quoted : name);
    free(quoted);
    json_decref(pattern);
    return false;
}

static bool may_hold_facts(const struct data_file *file)
{
    return !file->is_left_out &&
           (file->kind == &table_kind || file->kind == &spreadsheet_kind ||
            file->kind == &document_kind || file->kind == &store_kind ||
            (file->kind->weight == WEIGHT_SET && has_extension(file->name, "npy parquet h5 hdf5")));
}

static bool name_has_word(const struct data_file *file, const char *words)
{
    for (const char *at = base_name(file->name); *at;) {
        size_t length = 0;
        while (isalpha((unsigned char)at[length]))
            length++;
        if (span_is_among((struct span){at, length}, words))
            return true;
        at += max_size(length, 1);
    }
    return false;
}

static bool lacks_split(const struct dataset_index *dataset)
{
    FOR_EACH_FILE (file, &dataset->files)
        if (file->split != SPLIT_TRAIN)
            return false;
    return !dataset->options.split_column && !dataset->has_test_folder;
}

static bool lacks_groups(const struct dataset_index *dataset)
{
    FOR_EACH_FILE (file, &dataset->files)
        if (file->group)
            return false;
    return !dataset->options.group_column && !dataset->groups;
}

static const char *why_unused(const struct data_file *file)
{
    if (file->kind != &table_kind)
        return file->kind->reason;
    return file->fault ? file->fault : "none of its columns names the image files";
}

static bool fail_unused(const struct data_file *file, const char *what, struct error *err)
{
    error_set(err, ERROR_USAGE, 0, "%s may hold %s, but cannot be used: %s", file->name, what,
              why_unused(file));
    return fail_unless_ignored(file->name, err);
}

bool check_unused_names(const struct dataset_index *dataset, struct error *err)
{
    const bool no_split = lacks_split(dataset), no_groups = lacks_groups(dataset);
    FOR_EACH_FILE (file, &dataset->others) {
        if (may_hold_facts(file) && no_split && name_has_word(file, SPLIT_WORDS))
            return fail_unused(file, "a split", err);
        if (may_hold_facts(file) && no_groups && name_has_word(file, GROUP_WORDS))
            return fail_unused(file, "patients or other groups", err);
    }
    return true;
}

static bool names_an_image(struct span word, const struct finder *finder, const char *from)
{
    char text[512] = "";
    append_text(text, sizeof text, "%.*s", SPAN(word));
    return finder_find(finder, text, from).image != NULL;
}

bool is_sidecar(const struct data_file *file, const struct finder *finder)
{
    const char *base = base_name(file->name), *dot = strrchr(base, '.');
    return dot && has_extension(base, "txt xml json geojson mat") &&
           names_an_image((struct span){base, (size_t)(dot - base)}, finder, file->name);
}

/* Looks at the texts between quotes or tags. A short one could name an image by chance. */
static bool mentions_images(const struct data_file *file, const struct finder *finder)
{
    enum { LEAST_BYTES = 5 };
    const char *text = (const char *)file->text.data;
    for (size_t at = 0, end; at < file->text.size; at = end + 1) {
        for (end = at; end < file->text.size && !strchr("\"<>", text[end]);)
            end++;
        if (end - at >= LEAST_BYTES &&
            names_an_image((struct span){text + at, end - at}, finder, file->name))
            return true;
    }
    return false;
}

/* A column that lists all the classes by the paths, beside one that sorts them into fewer: they are
 * then patients or the like. Gives the second. */
static size_t find_coarser_column(const struct label_table *table, const json_t *by_path)
{
    size_t coarser = NO_PLACE;
    const size_t patients = find_heading(table, HEADING_PATIENT);
    bool lists_all = false;
    for (size_t column = 0; column < table->table.width; column++) {
        json_t *values = json_object();
        size_t known = 0;
        for (size_t row = table->first_row; row < table->table.row_count; row++) {
            const struct span cell = span_of(table_cell(&table->table, row, column));
            known += cell.length > 0 && tally_name(values, cell) == 1 && is_tallied(by_path, cell);
        }
        lists_all |= 2 * known > json_object_size(by_path);
        if (known == 0 && coarser == NO_PLACE && json_object_size(values) > 0 &&
            (json_object_size(values) < json_object_size(by_path) || patients != NO_PLACE) &&
            column != patients)
            coarser = column;
        json_decref(values);
    }
    return lists_all ? coarser : NO_PLACE;
}

struct inquiry {
    struct folder main;
    const struct finder *finder;
    json_t *by_path;
    bool has_class_folders, no_labels, no_split, no_groups;
};

/* One with a row for each class at most merely describes them. Folders are made on purpose, so it
 * takes more to doubt them than to doubt names. */
static bool table_may_hold_classes(const struct inquiry *self, const struct data_file *file,
                                   const struct label_table *table)
{
    const bool is_text = has_extension(file->name, "txt"),
               is_short = table->table.row_count <= json_object_size(self->by_path) + 1;
    if (find_coarser_column(table, self->by_path) != NO_PLACE && !is_text)
        return true;
    if (table->file != NO_PLACE && self->has_class_folders)
        return false;
    return (name_has_word(file, LABEL_WORDS) || has_label_heading(table)) &&
           !(is_short && (self->has_class_folders || is_text));
}

static bool may_hold_classes(const struct inquiry *self, const struct data_file *file,
                             const struct label_table *table)
{
    if (is_sidecar(file, self->finder))
        return true;
    if (table)
        return table_may_hold_classes(self, file, table);
    if (file->kind == &document_kind && mentions_images(file, self->finder))
        return true;
    return name_has_word(file, LABEL_WORDS) || file->kind == &spreadsheet_kind ||
           (file->kind == &table_kind && !has_extension(file->name, "txt"));
}

static bool fail_classes(const struct inquiry *self, const struct data_file *file,
                         const struct label_table *table, struct error *err)
{
    const bool is_one_of_many = is_sidecar(file, self->finder);
    error_set(err, ERROR_USAGE, 0, "%s may hold the classes, but cannot be used: ", file->name);
    if (is_one_of_many)
        error_append(err, "a file for each image is not read; list the labels in one table");
    else if (!table)
        error_append(err, "%s", why_unused(file));
    else if (table->file != NO_PLACE)
        error_append(err, "no column looks as if it held classes (label_column)");
    else
        error_append(err, "none of its columns names pictures such as %s", self->main.first->name);
    if (json_object_size(self->by_path) > 0)
        error_append(err, ". To take the classes from the paths (%s), set class_from: %s",
                     sample_classes(self->by_path).text, path_key(self->main));
    return fail_unless_ignored(
        is_one_of_many ? name_of("*%s", strrchr(file->name, '.')).text : file->name, err);
}

/* A table that names no image may still be keyed by what their names hold, such as patients. */
static bool check_columns(const struct inquiry *self, const struct data_file *file,
                          const struct label_table *table, struct error *err)
{
    for (size_t column = 0; table->file == NO_PLACE && column < table->table.width; column++)
        if (self->no_split && table->table.width > 1 && column_names_splits(table, column))
            return fail_unused(file, "a split", err);
    return table->file != NO_PLACE || !self->no_groups ||
           find_heading(table, HEADING_PATIENT) == NO_PLACE ||
           fail_unused(file, "patients or other groups", err);
}

static bool check_file(const struct inquiry *self, const struct data_file *file, struct error *err)
{
    struct label_table table = {0};
    const bool opened = file->kind == &table_kind && !is_sidecar(file, self->finder) &&
                        label_table_open(&table, file, NULL, self->finder, err);
    const struct label_table *content = opened ? &table : NULL;
    const bool fine = (!self->no_labels || !may_hold_classes(self, file, content) ||
                       fail_classes(self, file, content, err)) &&
                      (!opened || check_columns(self, file, &table, err));
    table_release(&table.table);
    return fine;
}

bool check_unused_files(const struct dataset_index *dataset, struct folder main,
                        const struct finder *finder, bool has_labels, struct error *err)
{
    const bool no_labels = !has_labels && dataset->options.class_from == FROM_AUTO;
    const struct inquiry self = {main,
                                 finder,
                                 no_labels ? tally_path_classes(main) : NULL,
                                 count_subfolders(main) > 1,
                                 no_labels,
                                 lacks_split(dataset),
                                 lacks_groups(dataset)};
    bool fine = true;
    FOR_EACH_FILE (file, &dataset->others)
        fine = fine && (!may_hold_facts(file) || check_file(&self, file, err));
    json_decref(self.by_path);
    return fine;
}
