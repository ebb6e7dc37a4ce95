#include "data/labels/rows.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "data/class_names.h"
#include "data/file_kinds.h"
#include "data/identities.h"
#include "data/labels/layout.h"
#include "data/labels/numbers.h"

/* What R, pandas, SQL, people and spreadsheets write for nothing; and the last for a fault. */
static bool means_nothing(const char *cell)
{
    return is_among(cell, "NA N/A n/a NaN nan NULL null <NA> ? #N/A #N/D #NV") ||
           (*cell == '#' && (ends_with(cell, "!") || ends_with(cell, "?")));
}

struct applier {
    const struct label_table *table;
    const struct finder *finder;
    struct dataset_index *dataset;
    json_t *labels;    /* Those that have been checked. */
    json_t *spellings; /* For each loose spelling, the first label and its line. */
    char decimal_mark;
    bool has_numbers[MAX_COLUMNS]; /* That are to be kept. */
    struct finder others;          /* Among which are the ignored images. */
};

static const char *cell_at(const struct applier *self, size_t row, size_t column)
{
    return table_cell(&self->table->table, row, column);
}

static bool repeats_header(const struct applier *self, size_t row)
{
    const struct label_table *table = self->table;
    return table->header != NO_PLACE && *cell_at(self, row, table->file) &&
           strcmp(cell_at(self, row, table->file), cell_at(self, table->header, table->file)) == 0;
}

static bool check_label(struct applier *self, const char *label, size_t line, struct error *err)
{
    if (!is_printable(span_of(label)))
        return fail_damaged(
            err, "the label has a line break or another control character, or over 255 bytes");
    if (means_nothing(label) && self->dataset->options.class_from != FROM_TABLE)
        return fail_usage(
            err,
            "the label '%s' may be a class (class_from: table), or mean none (then empty the cell)",
            label);
    if (json_object_get(self->labels, label))
        return true;
    char *loose = loose_spelling(label, err);
    if (!loose)
        return false;
    const json_t *first = json_object_get(self->spellings, loose);
    const bool noted =
        first ||
        (json_object_set_new(self->spellings, loose,
                             json_pack("{ss sI}", "label", label, "line", (json_int_t)line)) == 0 &&
         json_object_set_new(self->labels, label, json_true()) == 0);
    free(loose);
    if (first && self->dataset->options.class_from != FROM_TABLE)
        return fail_usage(
            err, "the label '%s' is nearly line %lld's '%s'; spell them alike, or further apart",
            label, (long long)json_integer_at(first, "line"), json_text_at(first, "label"));
    return noted || fail_memory(err);
}

static bool fail_conflict(const struct data_file *image, const char *now, const char *before,
                          struct error *err)
{
    return fail_damaged(err, "%s is '%.80s' here, but '%.80s' on line %zu", image->name, now,
                        before ? before : "", image->line);
}

static bool set_split(const struct applier *self, struct data_file *image, const char *cell,
                      struct error *err)
{
    const enum split split = split_named(span_of(cell));
    if (split == SPLIT_COUNT)
        return fail_damaged(err, "the column %s has '%.80s', and not train, val or test",
                            column_name(self->table, self->table->split).text, cell);
    if (image->has_split_cell && split != image->split)
        return fail_conflict(image, cell, split_name(image->split), err);
    if (image->split != SPLIT_TRAIN && split != image->split)
        return fail_damaged(err, "it says '%s', but %s is among the %s examples", cell, image->name,
                            split_name(image->split));
    image->is_moved |= image->split != split;
    image->split = split;
    image->has_split_cell = true;
    return true;
}

/* A spreadsheet drops the zeros of 0003 in some rows. Joining two groups by mistake leaks nothing.
 */
static char *group_name(const struct applier *self, const char *cell, struct error *err)
{
    if (!*cell || means_nothing(cell)) {
        error_set(err, ERROR_DAMAGED, 0,
                  "the column %s %s; give each such example a group of its own, or set "
                  "group_column: none",
                  column_name(self->table, self->table->group).text,
                  *cell ? name_of("has '%s'", cell).text : "is empty");
        return NULL;
    }
    char *name = loose_spelling(cell, err), *to = name;
    for (const char *from = name; name && *from; from++)
        if (*from != '0' || !isdigit((unsigned char)from[1]) ||
            (to > name && isdigit((unsigned char)to[-1])))
            *to++ = *from;
    if (name)
        *to = '\0';
    return name;
}

static bool set_label(struct applier *self, struct data_file *image, size_t row, struct error *err)
{
    const char *label = cell_at(self, row, self->table->label);
    if (image->has_label_cell)
        return strcmp(label, image->class ? image->class : "") == 0 ||
               fail_conflict(image, label, image->class, err);
    image->has_label_cell = true;
    image->is_relabelled = *label;
    return !*label || (check_label(self, label, self->table->table.rows[row].line, err) &&
                       (image->class = dataset_keep_name(self->dataset, span_of(label), err)));
}

/* An image with targets has the class "". A row that names one may leave them all empty. */
static bool set_targets(struct applier *self, struct data_file *image, size_t row,
                        struct error *err)
{
    const struct label_table *table = self->table;
    float targets[MAX_COLUMNS];
    size_t size = self->finder ? 0 : table->target_count * sizeof *targets;
    for (size_t i = 0; i < table->target_count; i++)
        size =
            *cell_at(self, row, table->targets[i]) ? table->target_count * sizeof *targets : size;
    for (size_t i = 0; i < size / sizeof *targets; i++) {
        double target;
        if (!cell_number(table, row, table->targets[i], &self->decimal_mark, &target, err))
            return false;
        if (!check_target(target, self->dataset->options.task, err))
            return fail_within(err, "the column %s", column_name(table, table->targets[i]).text);
        targets[i] = (float)target;
    }
    if (image->has_label_cell)
        return (size == image->targets.size &&
                (size == 0 || memcmp(targets, image->targets.data, size) == 0)) ||
               fail_damaged(err, "%s has other targets on line %zu", image->name, image->line);
    image->has_label_cell = true;
    image->class = size > 0 ? "" : NULL;
    image->outputs = size / sizeof *targets;
    return bytes_append(&image->targets, targets, size, err);
}

static bool set_group(const struct applier *self, struct data_file *image, size_t row,
                      struct error *err)
{
    const char *cell = cell_at(self, row, self->table->group);
    char *name = group_name(self, cell, err);
    if (!name)
        return false;
    const uint64_t before = image->group;
    image->group = identity_of(name, strlen(name));
    free(name);
    return !before || before == image->group ||
           fail_damaged(err, "%s is in the group '%.80s' here, but in another on line %zu",
                        image->name, cell, image->line);
}

/* A train.csv may well label the images that were moved to val/ later. */
static bool set_part(const struct applier *self, struct data_file *image, struct error *err)
{
    static const char *const words[SPLIT_COUNT] = {"train", "test", "val"};
    const enum split part = self->table->part;
    return part == SPLIT_COUNT ||
           (part == SPLIT_TRAIN && image->split != part && !image->is_moved) ||
           set_split(self, image, words[part], err);
}

static bool apply_cells(struct applier *self, struct data_file *image, size_t row,
                        struct error *err)
{
    const struct label_table *table = self->table;
    const bool applied =
        (table->label == NO_PLACE ||
         (table->target_count > 0 ? set_targets : set_label)(self, image, row, err)) &&
        (!self->dataset->options.keeps_numbers || image->line ||
         keep_numbers(table, row, self->has_numbers, image, self->dataset, err)) &&
        (table->group == NO_PLACE || set_group(self, image, row, err)) &&
        (table->split != NO_PLACE ? set_split(self, image, cell_at(self, row, table->split), err)
                                  : set_part(self, image, err));
    image->line = image->line ? image->line : table->table.rows[row].line;
    return applied;
}

static bool apply_own_row(struct applier *self, size_t row, struct error *err)
{
    const struct label_table *table = self->table;
    const struct file_list *files = &self->dataset->files;
    struct data_file *example = &files->items[files->count - (table->table.row_count - row)];
    return apply_cells(self, example, row, err) &&
           (example->class || table->label == NO_PLACE ||
            fail_damaged(err, "the column %s is empty; fill it in, or remove the row",
                         column_name(table, table->label).text));
}

static bool apply_row(struct applier *self, size_t row, struct error *err)
{
    const struct label_table *table = self->table;
    const char *name = cell_at(self, row, table->file);
    const struct match match = finder_find(self->finder, name, table->name);
    for (size_t step = 0; step < FINDER_STEPS; step++) {
        const size_t later = min_size(row + FINDER_STEPS - step, table->table.row_count - 1);
        finder_expect(self->finder, cell_at(self, later, table->file), step);
    }
    struct data_file *image = match.image;
    if (!check_width(table, row, err))
        return false;
    if (!image) {
        const struct data_file *other = finder_find(&self->others, name, table->name).image;
        return (other && other->kind == &ignored_kind) ||
               (*name ? fail_damaged(err, "there is no picture '%.200s'", name)
                      : fail_damaged(err, "it names no picture"));
    }
    if (match.rival)
        return fail_damaged(err, "'%.200s' may be %s or %s; give its folder and extension", name,
                            image->name, match.rival->name);
    return apply_cells(self, image, row, err);
}

bool rows_name_labels(const struct label_table *table, struct dataset_index *dataset,
                      struct error *err)
{
    snprintf(dataset->labelled_by, sizeof dataset->labelled_by, "the column%s %s of %s",
             table->is_one_hot || table->target_count > 1 ? "s from" : "",
             column_name(table, table->label).text, table->name);
    const char *first = column_heading(table, table->label);
    if (table->target_count == 0)
        return !dataset->options.label_column || !*first ||
               (dataset->label_heading = dataset_keep_name(dataset, span_of(first), err));
    dataset->classes = json_array();
    for (size_t i = 0; i < table->target_count; i++) {
        const char *heading = column_heading(table, table->targets[i]);
        dataset->classes = json_appended(dataset->classes, *heading ? json_safe_string(heading)
                                                                    : json_sprintf("%zu", i));
    }
    return json_or_fail(dataset->classes, err);
}

bool rows_apply(const struct label_table *table, const struct finder *finder,
                struct dataset_index *dataset, struct error *err)
{
    struct applier self = {table, finder, dataset, json_object(), json_object()};
    for (size_t column = 0; dataset->options.keeps_numbers && column < table->table.width; column++)
        self.has_numbers[column] = is_measurement(table, column, &dataset->options);
    bool applied = finder_create(&self.others, &dataset->others, err);
    for (size_t row = table->first_row; applied && row < table->table.row_count; row++)
        applied = repeats_header(&self, row) ||
                  (finder ? apply_row : apply_own_row)(&self, row, err) ||
                  fail_within(err, "line %u", table->table.rows[row].line);
    json_decref(self.labels);
    json_decref(self.spellings);
    finder_release(&self.others);
    return applied;
}
