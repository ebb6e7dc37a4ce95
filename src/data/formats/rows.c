/* Each row becomes a file of the set, so that its label, group and split are read as a picture's.
 */
#include "data/formats/rows.h"

#include <stdlib.h>
#include <string.h>

#include "checkpoint/checksum.h"
#include "data/class_names.h"
#include "data/identities.h"
#include "data/labels/assign.h"
#include "data/labels/roles.h"
#include "data/labels/rows.h"
#include "data/labels/unused.h"

struct reader {
    struct dataset_index *dataset;
    struct label_table table;
    size_t features[MAX_COLUMNS], count;
    const char *label; /* The first table's heading for it. */
};

static bool is_feature(const struct reader *self, size_t column)
{
    for (size_t i = 0; i < self->count; i++)
        if (self->features[i] == column)
            return true;
    return false;
}

static bool is_spare(const struct reader *self, size_t column)
{
    return is_free(&self->table, column) && !is_feature(self, column) &&
           !is_ignored_column(&self->dataset->options, column_heading(&self->table, column));
}

/* Without the key, it is the model's, or the one column that is headed so. */
static bool find_label(struct reader *self, struct error *err)
{
    const struct data_options *options = &self->dataset->options;
    struct label_table *table = &self->table;
    const char *name = self->label ? self->label : label_column_for(table, options);
    size_t headed = 0, last = 0;
    for (size_t column = 0; !name && column < table->table.width; column++) {
        const char *heading = column_heading(table, column);
        if ((heading_of(heading) == HEADING_LABEL || is_among(heading, "y Y")) &&
            is_spare(self, column)) {
            headed++;
            last = column;
        }
    }
    if (headed == 1)
        name = column_heading(table, last);
    if (name)
        return find_named_labels(table, options, name, err);
    error_set(err, ERROR_USAGE, 0, "set label_column to what is to be predicted, of the columns");
    append_columns(err, table);
    return false;
}

/* A model would learn the order of the rows from it, which is often that of their classes. */
static bool looks_like_index(const struct label_table *table, size_t column)
{
    const char *heading = column_heading(table, column);
    if (!ends_like_an_id(heading) && !starts_with(heading, "Unnamed: ") &&
        !span_is_among(span_of(heading), "index idx row rownames"))
        return false;
    for (size_t row = table->first_row; row < table->table.row_count; row++)
        if (strpbrk(table_cell(&table->table, row, column), ".,"))
            return false;
    return !repeats_a_value(table, column);
}

static bool choose_features(struct reader *self, struct error *err)
{
    struct dataset_index *dataset = self->dataset;
    const struct label_table *table = &self->table;
    dataset->features = json_array();
    for (size_t column = 0; column < table->table.rows[table->header].width; column++) {
        const char *heading = column_heading(table, column);
        if (!is_spare(self, column))
            continue;
        if (!*heading) {
            dataset_warn(dataset,
                         "left out column %zu of %s, which has no name, as an index has none",
                         column + 1, table->name);
            continue;
        }
        if (looks_like_index(table, column)) {
            error_set(err, ERROR_USAGE, 0,
                      "the column '%s' looks like an id or an index; rename it if it is to be "
                      "learnt from",
                      heading);
            return fail_unless_ignored(heading, err);
        }
        self->features[self->count++] = column;
        dataset->features = json_appended(dataset->features, json_safe_string(heading));
    }
    const char *pair[2];
    if (find_alike_classes(dataset->features, pair))
        return fail_usage(err, "two columns are headed '%s' and '%s'; name them apart", pair[0],
                          pair[1]);
    return json_or_fail(dataset->features, err) &&
           (self->count > 0 || fail_usage(err, "no column is left to learn from"));
}

/* Those of a model, or of the first table, wherever this one has them. */
static bool find_features(struct reader *self, struct error *err)
{
    const struct label_table *table = &self->table;
    const json_t *name;
    size_t index;
    json_t *columns = json_object();
    for (size_t column = table->table.width; column-- > 0;)
        json_object_set_new(columns, column_heading(table, column),
                            json_integer((json_int_t)column));
    bool found = true;
    json_array_foreach (self->dataset->features, index, name) {
        const json_t *column = json_object_get(columns, json_string_value(name));
        found = found && ((column && index < MAX_COLUMNS) ||
                          fail_usage(err, "it lacks the column '%s'", json_string_value(name)));
        if (found)
            self->features[self->count++] = (size_t)json_integer_value(column);
    }
    json_decref(columns);
    return found;
}

static bool add_row(struct reader *self, size_t row, char *mark, struct error *err)
{
    const struct label_table *table = &self->table;
    const size_t line = table->table.rows[row].line, size = self->count * sizeof(float);
    float values[MAX_COLUMNS];
    for (size_t i = 0; i < self->count; i++) {
        double value;
        if (!cell_number(table, row, self->features[i], mark, &value, err)) {
            error_prefix(err, "line %zu", line);
            return fail_unless_ignored(column_heading(table, self->features[i]), err);
        }
        values[i] = (float)value + 0; /* Not -0, which would hash otherwise. */
    }
    struct data_file file = {format_text(err, "%s:%zu", table->name, line),
                             .format = &rows_format,
                             .checksum = checksum_add(0, values, size),
                             .images = 1,
                             .shape = {self->count, 1, 1},
                             .hash = identity_of(values, size)};
    const bool made = file.name && bytes_append(&file.text, values, size, err);
    file.root_length = file.name ? strlen(file.name) : 0; /* Its name is no part of the data. */
    return file_list_add(&self->dataset->files, file, err) && made;
}

static bool find_roles(struct reader *self, struct error *err)
{
    struct dataset_index *dataset = self->dataset;
    const struct data_options *options = &dataset->options;
    struct label_table *table = &self->table;
    const bool is_first = !self->label, has_features = dataset->features != NULL;
    size_t unused;
    self->count = 0;
    if ((has_features && !find_features(self, err)) ||
        (names_column(options->group_column) && !options->is_unlabelled &&
         !find_column(table, "group_column", options->group_column, &unused, err)) ||
        (names_column(options->split_column) && is_first &&
         !find_column(table, "split_column", options->split_column, &unused, err)) ||
        !find_group_and_split(table, options, err) ||
        (!find_label(self, err) && !options->is_unlabelled))
        return false;
    if (table->label != NO_PLACE && (table->label == table->group || table->label == table->split))
        return fail_usage(err, "label_column is %s, which gives the groups or the split",
                          column_name(table, table->label).text);
    if (!has_features && (!check_other_columns(table, options, err) || !choose_features(self, err)))
        return false;
    if (options->is_unlabelled) {
        table->label = table->group = NO_PLACE;
        return true;
    }
    return !is_first || ((self->label = dataset_keep_name(
                              dataset, span_of(column_heading(table, table->label)), err)) &&
                         rows_name_labels(table, dataset, err));
}

/* A competition's test.csv has no labels. */
static bool lacks_labels(const struct reader *self)
{
    struct error ignored;
    size_t column;
    return self->label &&
           !find_column(&self->table, "label_column", self->label, &column, &ignored);
}

static bool read_table(struct reader *self, struct data_file *file, enum split part,
                       struct error *err)
{
    struct label_table *table = &self->table;
    char mark = 0;
    bool read = number_table_open(table, file, err);
    table->part = part;
    file->is_left_out = true; /* Used, and so not to be reported. */
    if (read && lacks_labels(self)) {
        dataset_leave_out(self->dataset, file, "it lacks the column '%s'", self->label);
    } else {
        read = read && find_roles(self, err);
        for (size_t row = table->first_row; read && row < table->table.row_count; row++)
            read = add_row(self, row, &mark, err);
        read = read && rows_apply(table, NULL, self->dataset, err);
    }
    table_release(&table->table);
    return read || fail_within(err, "%s", file->name);
}

/* Beside a train.csv, a table that is named for no part is something else. */
static bool finish(struct dataset_index *dataset, struct error *err)
{
    struct data_file *tables[SPLIT_COUNT + 1] = {0}, *rivals[SPLIT_COUNT + 1] = {0};
    FOR_EACH_FILE (file, &dataset->others) {
        const enum split part = split_of_table(file->name);
        if (may_hold_rows(file))
            (tables[part] ? rivals : tables)[part] = file;
    }
    const size_t main = tables[SPLIT_TRAIN] ? SPLIT_TRAIN : SPLIT_COUNT;
    struct reader self = {dataset};
    dataset->features = json_incref((json_t *)dataset->options.features);
    for (enum split split = 0; split < SPLIT_COUNT; split++) {
        const size_t part = split == SPLIT_TRAIN ? main : split;
        if (rivals[part])
            return fail_two_sets(tables[part], rivals[part], err);
        if (tables[part] && !read_table(&self, tables[part], split, err))
            return false;
    }
    return assign_numbers(dataset, err);
}

const struct format rows_format = {"rows of numbers", .finish = finish};
