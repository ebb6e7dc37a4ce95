#include "data/labels/from_table.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "data/class_names.h"
#include "data/file_kinds.h"
#include "data/labels/doubts.h"
#include "data/labels/rows.h"
#include "storage/file.h"

#define TINY_IMAGENET_TABLE "val_annotations.txt"

struct search {
    struct dataset_index *dataset;
    struct folder main; /* The training pictures, if there are any. */
    struct finder finder;
    struct data_file outside; /* labels_path's content. */
    struct label_table chosen;
    struct data_file *chosen_file; /* Among the set's other files, or NULL. */
};

static bool is_tiny_imagenet(const struct data_file *file)
{
    return strcmp(base_name(file->name), TINY_IMAGENET_TABLE) == 0;
}

/* The file of the set that has the longest ending in common with the path. */
static struct data_file *find_inside(const struct dataset_index *dataset, const char *path)
{
    for (const char *end = path; end; end = strchr(end, '/') ? strchr(end, '/') + 1 : NULL) {
        struct data_file *found = NULL;
        size_t count = 0;
        FOR_EACH_FILE (other, &dataset->others) {
            const size_t lead = strlen(other->name) - strlen(end);
            if (ends_with(other->name, end) && (lead == 0 || other->name[lead - 1] == '/') &&
                count++ == 0)
                found = other;
        }
        if (count > 0)
            return count == 1 ? found : NULL;
    }
    return NULL;
}

/* labels_path leads to a file, or else names one in the set, which may be an archive. */
static bool open_named(struct search *self, struct error *err)
{
    const struct data_options *options = &self->dataset->options;
    struct data_file *inside = find_inside(self->dataset, options->labels_path),
                     *file = &self->outside;
    if (has_extension(options->labels_path, spreadsheet_kind.extensions))
        return fail_usage(err, "labels_path: %s: %s", options->labels_path,
                          spreadsheet_kind.reason);
    if (file_read(user_paths(), options->labels_path, MAX_TABLE_BYTES, &file->text, err)) {
        file->name = inside ? inside->name : (char *)base_name(options->labels_path);
    } else if (err->code == ENOENT && inside && inside->kind == &table_kind) {
        file = inside;
    } else {
        err->kind = err->code == ENOENT ? ERROR_USAGE : err->kind;
        return fail_within(err, "labels_path");
    }
    self->chosen_file = inside;
    return (label_table_open(&self->chosen, file, options->file_column, &self->finder, err) &&
            (self->chosen.file != NO_PLACE ||
             fail_usage(err, "none of its columns names pictures such as %s",
                        self->main.first->name)) &&
            label_table_find_columns(&self->chosen, options, err)) ||
           fail_within(err, "%s", file->name);
}

static bool names_main_pictures(const struct search *self, const struct label_table *table)
{
    for (size_t row = table->first_row; table->file != NO_PLACE && row < table->table.row_count;
         row++) {
        const struct data_file *picture =
            finder_find(&self->finder, table_cell(&table->table, row, table->file), table->name)
                .picture;
        if (picture && picture >= self->main.first && picture < self->main.end)
            return true;
    }
    return false;
}

/* Keeps the table if it names the pictures. A table that does not is no error by itself. */
static bool consider(struct search *self, struct data_file *file, struct error *err)
{
    const struct data_options *options = &self->dataset->options;
    struct label_table table;
    const bool opened = label_table_open(&table, file, options->file_column, &self->finder, err);
    bool fine = opened || err->kind == ERROR_DAMAGED || fail_within(err, "%s", file->name);
    if (opened && names_main_pictures(self, &table)) {
        if (self->chosen_file)
            fine = fail_usage(
                err,
                "both %s and %s name the pictures; set labels_path to one, or class_from "
                "if the classes come from folders or names",
                self->chosen.name, file->name);
        else {
            self->chosen = table;
            self->chosen_file = file;
            return label_table_find_columns(&self->chosen, options, err) ||
                   fail_within(err, "%s", file->name);
        }
    } else if (fine && !opened && !file->fault) {
        fine = (file->fault = duplicate(err->message, err));
    } else if (opened && table.file != NO_PLACE) {
        dataset_leave_out(self->dataset, file, "it names no training picture");
    }
    table_release(&table.table);
    return fine;
}

static bool names_other_part(const char *table)
{
    return split_of_table(table) == SPLIT_TEST || split_of_table(table) == SPLIT_VALIDATION;
}

static bool is_for_other_part(const struct data_file *file)
{
    return file->kind == &table_kind && !is_tiny_imagenet(file) && names_other_part(file->name);
}

/* One such as test.csv is the set's table only if no other is. */
static bool find_unnamed(struct search *self, struct error *err)
{
    FOR_EACH_FILE (other, &self->dataset->others)
        if (other->kind == &table_kind && !is_tiny_imagenet(other) && !is_for_other_part(other) &&
            !consider(self, other, err))
            return false;
    const bool has_found = self->chosen_file != NULL;
    FOR_EACH_FILE (other, &self->dataset->others)
        if (!has_found && is_for_other_part(other) && !consider(self, other, err))
            return false;
    return true;
}

/* The first key that is set and cannot do without a table's labels, or without a table at all. */
static const char *key_needing(const struct data_options *options, bool labels)
{
    if (options->class_from == FROM_TABLE)
        return "class_from: table";
    if (options->label_column)
        return "label_column";
    if (options->group_column)
        return labels ? NULL : "group_column";
    return options->labels_path ? "labels_path" : options->file_column ? "file_column" : NULL;
}

static bool check_keys_are_served(const struct search *self, struct error *err)
{
    const struct data_options *options = &self->dataset->options;
    if (self->chosen.name)
        return self->chosen.label != NO_PLACE || !key_needing(options, true) ||
               fail_usage(err, "%s: no column looks as if it held classes; set label_column",
                          self->chosen.name);
    if (!key_needing(options, false))
        return true;
    error_set(err, ERROR_USAGE, 0,
              "%s needs a table that names pictures such as %s; set labels_path",
              key_needing(options, false), self->main.first->name);
    FOR_EACH_FILE (other, &self->dataset->others)
        if (other->kind == &table_kind && other->fault)
            error_append(err, ". %s: %s", other->name, other->fault);
    return false;
}

static bool apply_chosen(struct search *self, struct error *err)
{
    struct dataset_index *dataset = self->dataset;
    const struct label_table *table = &self->chosen;
    if (!rows_apply(table, &self->finder, dataset, err))
        return fail_within(err, "%s", table->name);
    if (self->chosen_file)
        self->chosen_file->is_left_out = true; /* Used, and so not to be reported. */
    if (table->group == NO_PLACE && find_patient_heading(table) != NO_PLACE)
        dataset_warn(dataset,
                     "%s has the column %s; set group_column to it, or one patient may be in both "
                     "training and validation",
                     table->name, column_name(table, find_patient_heading(table)).text);
    if (table->label == NO_PLACE)
        return true;
    snprintf(dataset->labelled_by, sizeof dataset->labelled_by, "the column %s of %s",
             column_name(table, table->label).text, table->name);
    return check_table_against_paths(table, dataset, self->main, err) ||
           fail_within(err, "%s", table->name);
}

/* It counts only if it has the chosen table's column of labels: a competition's test.csv has none.
 */
static bool apply_part(struct search *self, struct data_file *file, struct error *err)
{
    const struct name number = name_of("%zu", self->chosen.label + 1);
    const char *heading = column_heading(&self->chosen, self->chosen.label);
    struct data_options options = {.label_column = *heading ? heading : number.text};
    struct label_table table;
    const bool opened = label_table_open(&table, file, NULL, &self->finder, err),
               has_labels = opened && table.file != NO_PLACE &&
                            label_table_find_columns(&table, &options, err);
    options.group_column = self->dataset->options.group_column;
    table.part = split_of_table(file->name);
    const bool fine = has_labels ? label_table_find_columns(&table, &options, err) &&
                                       rows_apply(&table, &self->finder, self->dataset, err)
                                 : opened;
    file->is_left_out = has_labels;
    table_release(&table.table);
    return fine || fail_within(err, "%s", file->name);
}

/* Its validation pictures are listed in a file without a header. */
static bool apply_tiny_imagenet(struct search *self, struct data_file *file, struct error *err)
{
    struct label_table table;
    const bool applied =
        label_table_open(&table, file, NULL, &self->finder, err) &&
        (table.file == NO_PLACE ||
         (label_table_find_columns(&table, &(struct data_options){.label_column = "2"}, err) &&
          rows_apply(&table, &self->finder, self->dataset, err)));
    file->is_left_out = table.file != NO_PLACE;
    table_release(&table.table);
    return applied || fail_within(err, "%s", file->name);
}

static bool search(struct search *self, struct error *err)
{
    const struct data_options *options = &self->dataset->options;
    const bool wanted = options->class_from == FROM_AUTO || key_needing(options, false);
    if ((options->labels_path ? !open_named(self, err) : wanted && !find_unnamed(self, err)) ||
        !check_keys_are_served(self, err))
        return false;
    const bool labels = self->chosen.name && self->chosen.label != NO_PLACE;
    const bool splits = rows_name_splits(&self->chosen);
    if ((labels || splits || options->group_column) && !apply_chosen(self, err))
        return false;
    if (!splits && self->chosen.name && is_headed_split(&self->chosen))
        dataset_warn(self->dataset,
                     "the column %s of %s is not used, since it does not say train, val or test",
                     column_name(&self->chosen, self->chosen.split).text, self->chosen.name);
    FOR_EACH_FILE (other, &self->dataset->others) {
        if (labels && !other->is_left_out && is_for_other_part(other) &&
            !names_other_part(self->chosen.name) && !apply_part(self, other, err))
            return false;
        if (labels || other->is_left_out)
            continue;
        if (is_tiny_imagenet(other) && other->kind == &table_kind
                ? !apply_tiny_imagenet(self, other, err)
                : options->class_from == FROM_AUTO &&
                      !check_unused_table(other, self->main, &self->finder, err))
            return false;
    }
    return true;
}

bool label_from_table(struct dataset_index *dataset, const struct picture_layout *layout,
                      bool from_table[SPLIT_COUNT], struct error *err)
{
    bool has_table = dataset->options.labels_path || key_needing(&dataset->options, false);
    FOR_EACH_FILE (other, &dataset->others)
        has_table |= may_hold_table(other->kind);
    struct search self = {
        dataset, layout->splits[layout->splits[SPLIT_TRAIN].first ? SPLIT_TRAIN : SPLIT_TEST]};
    const bool searched =
        !has_table || (finder_create(&self.finder, &dataset->files, err) && search(&self, err));
    finder_release(&self.finder);
    table_release(&self.chosen.table);
    free(self.outside.text.data);

    for (enum split split = 0; split < SPLIT_COUNT; split++) {
        const struct folder part = layout->splits[split];
        from_table[split] = false;
        for (const struct data_file *file = part.first; file && file < part.end; file++)
            from_table[split] |= file->class != NULL;
        for (struct data_file *file = part.first; searched && from_table[split] && file < part.end;
             file++)
            if (!file->class)
                dataset_leave_out(dataset, file, "the table has %s",
                                  file->line ? "an empty label" : "no row for such a picture");
    }
    return searched;
}
