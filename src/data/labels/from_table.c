#include "data/labels/from_table.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "data/file_kinds.h"
#include "data/labels/label_conflicts.h"
#include "data/labels/roles.h"
#include "data/labels/rows.h"
#include "data/labels/unused.h"
#include "storage/file.h"

#define TINY_IMAGENET_TABLE "val_annotations.txt"

struct search {
    struct dataset_index *dataset;
    struct folder main; /* The training images, if there are any. */
    struct finder finder;
    struct data_file outside;      /* labels_path's content. */
    struct label_table chosen;     /* The one that gives the training images' classes. */
    struct data_file *chosen_file; /* Among the set's other files, or NULL. */
    const char *training_list;     /* The name of one that says which images are for training. */
    bool has_groups, has_split_column;
    struct error unserved; /* Why a key's column was not found in a table, or "". */
};

static bool is_tiny_imagenet(const char *name)
{
    return strcmp(base_name(name), TINY_IMAGENET_TABLE) == 0;
}

static bool names_table(const struct data_options *options)
{
    return options->labels_path && options->task != TASK_SEGMENTATION;
}

static bool wants_labels(const struct data_options *options)
{
    if (options->task != TASK_MULTICLASS)
        return options->label_column != NULL;
    return options->class_from == FROM_AUTO || options->class_from == FROM_TABLE;
}

/* `label_column` may be NULL, and then they are looked for if `labels`. */
static bool find_roles(struct search *self, struct label_table *table, bool labels,
                       const char *label_column, struct error *err)
{
    const struct data_options *options = &self->dataset->options;
    size_t unused;
    if (label_column && !find_named_labels(table, options, label_column, err))
        return false;
    if (table->label == table->file)
        return fail_usage(err, "label_column is %s, which names the pictures",
                          column_name(table, table->label).text);
    if ((names_column(options->group_column) &&
         !find_column(table, "group_column", options->group_column, &unused, err)) ||
        (names_column(options->split_column) &&
         !find_column(table, "split_column", options->split_column, &unused, err))) {
        error_prefix(err, "%s", table->name);
        self->unserved = *self->unserved.message ? self->unserved : *err;
    }
    return find_group_and_split(table, options, err) &&
           (!labels || label_column || find_labels(table, err)) &&
           check_other_columns(table, options, err);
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
            find_roles(self, &self->chosen, wants_labels(options),
                       label_column_for(&self->chosen, options), err)) ||
           fail_within(err, "%s", file->name);
}

static bool names_main_images(const struct search *self, const struct label_table *table)
{
    for (size_t row = table->first_row; table->file != NO_PLACE && row < table->table.row_count;
         row++) {
        const struct data_file *image =
            finder_find(&self->finder, table_cell(&table->table, row, table->file), table->name)
                .image;
        if (image && image >= self->main.first && image < self->main.end)
            return true;
    }
    return false;
}

static bool names_other_part(const char *table)
{
    return split_of_table(table) == SPLIT_TEST || split_of_table(table) == SPLIT_VALIDATION;
}

static bool is_unread_table(const struct search *self, const struct data_file *file)
{
    return file->kind == &table_kind && !file->is_left_out && file != self->chosen_file &&
           !is_sidecar(file, &self->finder);
}

/* A file that is no table is no error by itself, and keeps its fault for later. */
static bool open_table(struct search *self, struct label_table *table, struct data_file *file,
                       const char *file_column, struct error *err)
{
    if (label_table_open(table, file, file_column, &self->finder, err))
        return true;
    table->file = NO_PLACE;
    return err->kind == ERROR_DAMAGED &&
           (file->fault || (file->fault = duplicate(err->message, err)));
}

/* Keeps the table if it labels the training images. One such as test.csv does so only if it has a
 * row for each, as when a set is merely to be scored. */
static bool consider(struct search *self, struct data_file *file, struct error *err)
{
    const struct data_options *options = &self->dataset->options;
    struct label_table table;
    bool fine = open_table(self, &table, file, options->file_column, err);
    if (fine && table.table.width > 1 && names_main_images(self, &table) &&
        (!names_other_part(file->name) ||
         table.table.row_count - table.first_row >= (size_t)(self->main.end - self->main.first)))
        fine = find_roles(self, &table, true, label_column_for(&table, options), err);
    if (fine && table.label != NO_PLACE && !self->chosen_file) {
        self->chosen = table;
        self->chosen_file = file;
        return true;
    }
    const bool is_rival = fine && table.label != NO_PLACE;
    table_release(&table.table);
    return is_rival ? fail_usage(err,
                                 "both %s and %s name the pictures; set labels_path to one, or "
                                 "class_from if the classes come from folders or names",
                                 self->chosen.name, file->name)
                    : fine || fail_within(err, "%s", file->name);
}

static bool find_unnamed(struct search *self, struct error *err)
{
    FOR_EACH_FILE (other, &self->dataset->others)
        if (is_unread_table(self, other) && !names_other_part(other->name) &&
            !consider(self, other, err))
            return false;
    const bool has_found = self->chosen_file != NULL;
    FOR_EACH_FILE (other, &self->dataset->others)
        if (!has_found && is_unread_table(self, other) && names_other_part(other->name) &&
            !is_tiny_imagenet(other->name) && !consider(self, other, err))
            return false;
    return true;
}

/* So that a stored run which did not read these can be told how to do without them. */
static void note_inferences(const struct search *self, const struct label_table *table)
{
    const struct data_options *options = &self->dataset->options;
    json_t *inferences = self->dataset->inferences;
    const size_t headed =
        min_size(find_heading(table, HEADING_SPLIT), find_heading(table, HEADING_SOURCE));
    const bool is_plain_split = table->split != NO_PLACE && table->split == headed &&
                                !strcasestr(column_heading(table, headed), "fold"),
               is_needed = table->label != NO_PLACE || (is_plain_split && wants_labels(options)) ||
                           (table->group != NO_PLACE && options->group_column);
    if (!(table == &self->chosen && options->labels_path) && !is_tiny_imagenet(table->name) &&
        (!is_needed || table->is_one_hot || !has_extension(table->name, "csv tsv"))) {
        if (!json_object_get(inferences, "ignore"))
            json_object_set_new(inferences, "ignore", json_array());
        json_array_append_new(json_object_get(inferences, "ignore"), json_safe_string(table->name));
        return;
    }
    if (table->group != NO_PLACE && !options->group_column)
        json_object_set_new(inferences, "group_column", json_string("none"));
    if (table->split != NO_PLACE && !options->split_column && !is_plain_split)
        json_object_set_new(inferences, "split_column", json_string("none"));
}

static bool apply(struct search *self, const struct label_table *table, struct error *err)
{
    self->has_groups |= table->group != NO_PLACE;
    self->has_split_column |= table->split != NO_PLACE;
    if (table->part == SPLIT_TRAIN && table->split == NO_PLACE && table != &self->chosen)
        self->training_list = table->name;
    note_inferences(self, table);
    return rows_apply(table, &self->finder, self->dataset, err);
}

static bool apply_chosen(struct search *self, struct error *err)
{
    struct dataset_index *dataset = self->dataset;
    struct label_table *table = &self->chosen;
    table->part = split_of_table(table->name) == SPLIT_TRAIN ? SPLIT_TRAIN : SPLIT_COUNT;
    if (self->chosen_file)
        self->chosen_file->is_left_out = true; /* Used, and so not to be reported. */
    return ((table->label == NO_PLACE || rows_name_labels(table, dataset, err)) &&
            apply(self, table, err) &&
            (table->label == NO_PLACE || table->target_count > 0 ||
             check_table_against_paths(table, dataset, self->main, err))) ||
           fail_within(err, "%s", table->name);
}

/* One such as test.csv gives classes if it has the chosen table's column for them: a competition's
 * has none. Tiny ImageNet's has no header. */
static bool find_part_roles(struct search *self, struct label_table *table,
                            const struct data_file *file, struct error *err)
{
    const struct label_table *chosen = &self->chosen;
    if (is_tiny_imagenet(file->name))
        return find_roles(self, table, true, "2", err);
    if (chosen->label == NO_PLACE || !names_other_part(file->name))
        return find_roles(self, table, false, NULL, err);
    if (chosen->is_one_hot)
        return find_roles(self, table, true, NULL, err);
    const struct name number = name_of("%zu", chosen->label + 1);
    const char *heading = column_heading(chosen, chosen->label),
               *wanted = *heading ? heading : number.text;
    size_t column;
    const bool has_it =
        find_column(table, "label_column", wanted, &column, err) && column != table->file;
    return find_roles(self, table, false, has_it ? wanted : NULL, err);
}

/* Any other table may give a part, a split or groups. */
static bool apply_other(struct search *self, struct data_file *file, struct error *err)
{
    struct dataset_index *dataset = self->dataset;
    struct label_table table;
    bool fine = open_table(self, &table, file,
                           self->chosen.name ? NULL : dataset->options.file_column, err) &&
                (table.file == NO_PLACE || find_part_roles(self, &table, file, err));
    if (fine && table.file != NO_PLACE) {
        if (!self->chosen.name || !names_other_part(self->chosen.name))
            table.part = split_of_table(file->name);
        if (table.part != SPLIT_COUNT || table.split != NO_PLACE || table.group != NO_PLACE) {
            file->is_left_out = true;
            fine = apply(self, &table, err);
        } else if (!names_main_images(self, &table)) {
            dataset_leave_out(dataset, file, "it names no training picture");
        } else if (table.table.width == 1 &&
                   table.table.row_count - table.first_row < dataset->files.count) {
            fine =
                fail_usage(err, "it lists some of the images, and may be a split; if so, name it "
                                "train.txt, val.txt or test.txt");
        }
    }
    table_release(&table.table);
    if (!fine)
        error_prefix(err, "%s", file->name);
    return fine || fail_unless_ignored(file->name, err);
}

static bool check_all_listed(const struct search *self, struct error *err)
{
    FOR_EACH_FILE (file, &self->dataset->files)
        if (self->training_list && file->split == SPLIT_TRAIN && !file->has_split_cell &&
            !file->is_left_out && (file->class || self->chosen.label == NO_PLACE))
            return fail_usage(
                err,
                "%s is neither in %s nor in a list for val or test; add it to one, or "
                "pass it or the list over with ignore",
                file->name, self->training_list);
    return true;
}

/* The first key that is set, and that no table has served. */
static const char *key_unserved(const struct search *self)
{
    const struct data_options *options = &self->dataset->options;
    const bool has_labels = self->chosen.label != NO_PLACE;
    if (options->class_from == FROM_TABLE && !has_labels)
        return "class_from: table";
    if (options->label_column && !has_labels)
        return "label_column";
    if (names_column(options->group_column) && !self->has_groups)
        return "group_column";
    if (names_column(options->split_column) && !self->has_split_column)
        return "split_column";
    if (has_labels || self->has_groups || self->has_split_column)
        return NULL;
    return names_table(options) ? "labels_path" : options->file_column ? "file_column" : NULL;
}

static bool check_keys_are_served(const struct search *self, struct error *err)
{
    const char *key = key_unserved(self);
    if (!key)
        return true;
    if (*self->unserved.message && ends_with(key, "_column"))
        return fail_usage(err, "%s", self->unserved.message);
    if (self->chosen.name)
        return fail_usage(err, "%s: no column looks as if it held classes; set label_column",
                          self->chosen.name);
    error_set(err, ERROR_USAGE, 0,
              "%s needs a table that names pictures such as %s; set labels_path", key,
              self->main.first->name);
    FOR_EACH_FILE (other, &self->dataset->others)
        if (other->kind == &table_kind && other->fault)
            error_append(err, ". %s: %s", other->name, other->fault);
    return false;
}

static bool search(struct search *self, struct error *err)
{
    const struct data_options *options = &self->dataset->options;
    if ((names_table(options) ? !open_named(self, err)
                              : wants_labels(options) && !find_unnamed(self, err)) ||
        (self->chosen.name && !apply_chosen(self, err)))
        return false;
    FOR_EACH_FILE (other, &self->dataset->others)
        if (is_unread_table(self, other) && !apply_other(self, other, err))
            return false;
    return check_keys_are_served(self, err) && check_all_listed(self, err) &&
           check_unused_files(self->dataset, self->main, &self->finder,
                              self->chosen.label != NO_PLACE || options->task != TASK_MULTICLASS,
                              err);
}

bool label_from_table(struct dataset_index *dataset, struct image_layout *layout, struct error *err)
{
    struct search self = {dataset, layout->splits[layout->main], .chosen.label = NO_PLACE};
    const bool searched =
        (dataset->others.count == 0 && !names_table(&dataset->options) && !key_unserved(&self)) ||
        (finder_create(&self.finder, &dataset->files, err) && search(&self, err));
    finder_release(&self.finder);
    table_release(&self.chosen.table);
    free(self.outside.text.data);

    for (enum split split = 0; split < SPLIT_COUNT; split++) {
        const struct folder part = layout->splits[split];
        layout->from_table[split] = false;
        for (const struct data_file *file = part.first; file && file < part.end; file++)
            layout->from_table[split] |= file->class != NULL;
        for (struct data_file *file = part.first;
             searched && layout->from_table[split] && file < part.end; file++)
            if (!file->class)
                dataset_leave_out(dataset, file, "the table has %s",
                                  file->has_label_cell ? "an empty label"
                                                       : "no row for such a picture");
    }
    return searched;
}
