#include "data/labels/roles.h"

#include <string.h>

#include "data/class_names.h"
#include "data/codecs/decode.h"
#include "data/labels/layout.h"

static enum heading heading_at(const struct label_table *self, size_t column)
{
    return heading_of(column_heading(self, column));
}

static bool is_label_heading(enum heading heading)
{
    return heading == HEADING_LABEL || heading == HEADING_CATEGORY ||
           heading == HEADING_LIKELY_LABEL;
}

bool has_label_heading(const struct label_table *self)
{
    for (size_t column = 0; column < self->table.width; column++)
        if (is_label_heading(heading_at(self, column)))
            return true;
    return false;
}

bool is_free(const struct label_table *self, size_t column)
{
    for (size_t i = 0; i < self->target_count; i++)
        if (self->targets[i] == column)
            return false;
    return column != self->file && column != self->label && column != self->group &&
           column != self->split;
}

const char *label_column_for(const struct label_table *self, const struct data_options *options)
{
    const char *heading = options->label_column ? NULL : options->label_heading;
    for (size_t column = 0; heading && column < self->table.width; column++)
        if (spelt_alike(column_heading(self, column), heading))
            return heading;
    return options->label_column;
}

bool find_named_labels(struct label_table *self, const struct data_options *options,
                       const char *first, struct error *err)
{
    self->is_sure_of_label = true;
    if (!has_targets(options->task))
        return find_column(self, "label_column", first, &self->label, err);
    for (size_t i = 0, column; i < max_size(json_array_size(options->label_columns), 1); i++) {
        const char *name = i ? json_string_value(json_array_get(options->label_columns, i)) : first;
        if (!find_column(self, "label_column", name, &column, err))
            return false;
        if (!is_free(self, column))
            return fail_usage(err, "label_column has %s twice, or it names the pictures",
                              column_name(self, column).text);
        self->targets[self->target_count++] = (uint16_t)column;
    }
    self->label = self->targets[0];
    return true;
}

/* The rows whose cell names a split, and those that have any. A table is often sorted by its split,
 * so all are looked at. */
struct split_count {
    size_t naming, filled;
};

static struct split_count count_splits(const struct label_table *self, size_t column)
{
    struct split_count count = {0};
    for (size_t row = self->first_row; row < self->table.row_count; row++) {
        const char *cell = table_cell(&self->table, row, column);
        count.filled += *cell != '\0';
        count.naming +=
            *cell && strchr("tvdTVD", *cell) && split_named(span_of(cell)) < SPLIT_COUNT;
    }
    return count;
}

bool column_names_splits(const struct label_table *self, size_t column)
{
    const enum heading heading = heading_at(self, column);
    const struct split_count count = count_splits(self, column);
    return heading == HEADING_SPLIT || heading == HEADING_SOURCE
               ? count.naming > 0
               : !is_label_heading(heading) && 2 * count.naming > count.filled;
}

static bool holds_patients(const struct label_table *self, size_t column)
{
    return heading_at(self, column) ==
           (find_heading(self, HEADING_PATIENT) != NO_PLACE ? HEADING_PATIENT : HEADING_CASE);
}

/* The column that `wanted` names, or else the only one that fits. */
static bool find_role(struct label_table *self, const char *key, const char *wanted,
                      bool (*fits)(const struct label_table *self, size_t column), size_t *role,
                      struct error *err)
{
    size_t found = NO_PLACE;
    if (names_column(wanted) && !find_column(self, key, wanted, &found, err))
        found = NO_PLACE;
    for (size_t column = 0; !wanted && column < self->table.width; column++) {
        if (!is_free(self, column) || !fits(self, column))
            continue;
        if (found != NO_PLACE)
            return fail_usage(err, "either of the columns %s and %s may be the %s; set that key",
                              column_name(self, found).text, column_name(self, column).text, key);
        found = column;
    }
    *role = found;
    return found == NO_PLACE || found != self->label ||
           fail_usage(err, "label_column and %s are both %s", key, column_name(self, found).text);
}

bool find_group_and_split(struct label_table *self, const struct data_options *options,
                          struct error *err)
{
    return find_role(self, "group_column", options->group_column, holds_patients, &self->group,
                     err) &&
           find_role(self, "split_column", options->split_column, column_names_splits, &self->split,
                     err);
}

static bool may_hold_labels(const struct label_table *self, size_t column)
{
    const enum heading heading = heading_at(self, column);
    if (!is_free(self, column) || (self->header != NO_PLACE && !*column_heading(self, column)) ||
        !(heading == HEADING_UNKNOWN || heading == HEADING_MAYBE_GROUP ||
          is_label_heading(heading)) ||
        column_names_splits(self, column))
        return false;
    for (size_t row = self->first_row; row < self->table.row_count; row++)
        if (*table_cell(&self->table, row, column))
            return !names_image(table_cell(&self->table, row, column));
    return false;
}

/* The one of these columns that has a 1, if all others have a 0; or NO_PLACE. */
static size_t find_hot(const struct label_table *self, size_t row, const size_t *columns,
                       size_t count)
{
    size_t hot = NO_PLACE;
    for (size_t i = 0; i < count; i++) {
        const struct span cell = span_of(table_cell(&self->table, row, columns[i]));
        if (span_is_among(cell, "1 1.0 1.00 1,0 true") && hot == NO_PLACE)
            hot = columns[i];
        else if (cell.length > 0 && !span_is_among(cell, "0 0.0 0.00 0,0 false"))
            return NO_PLACE;
    }
    return hot;
}

/* With a column for each class, the first of them is given the name of each row's class. */
static bool fold_one_hot(struct label_table *self, const size_t *columns, size_t count,
                         struct error *err)
{
    size_t odd = self->first_row;
    while (odd < self->table.row_count && find_hot(self, odd, columns, count) != NO_PLACE)
        odd++;
    if (self->header == NO_PLACE || odd < self->table.row_count) {
        error_set(err, ERROR_USAGE, 0, "any of the columns");
        for (size_t i = 0; i < min_size(count, 20); i++)
            error_append(err, "%s %s", i ? "," : "", column_name(self, columns[i]).text);
        error_append(err,
                     " may hold the classes; set label_column to the one that holds them all, or "
                     "class_from if the classes come from folders or names");
        if (odd > self->first_row && odd < self->table.row_count)
            error_append(err, ". If each column is a class, line %u needs exactly one 1",
                         self->table.rows[odd].line);
        return false;
    }
    for (size_t row = self->first_row; row < self->table.row_count; row++)
        table_copy_cell(&self->table, row, columns[0], self->header,
                        find_hot(self, row, columns, count));
    self->label = columns[0];
    self->is_sure_of_label = self->is_one_hot = true;
    return true;
}

/* What the column holds never chooses between two, or a site's mix of classes would. */
bool find_labels(struct label_table *self, struct error *err)
{
    const bool has_sure = find_heading(self, HEADING_LABEL) != NO_PLACE,
               by_heading = has_sure || find_heading(self, HEADING_CATEGORY) != NO_PLACE;
    size_t columns[MAX_COLUMNS], count = 0;
    for (size_t column = 0; column < self->table.width; column++) {
        const enum heading heading = heading_at(self, column);
        if ((!by_heading ||
             (is_label_heading(heading) && (!has_sure || heading != HEADING_LIKELY_LABEL))) &&
            may_hold_labels(self, column))
            columns[count++] = column;
    }
    if (count > 1)
        return fold_one_hot(self, columns, count, err);
    self->label = count ? columns[0] : NO_PLACE;
    self->is_sure_of_label = count && is_label_heading(heading_at(self, self->label));
    return true;
}

bool repeats_a_value(const struct label_table *self, size_t column)
{
    json_t *values = json_object();
    bool repeats = false;
    for (size_t row = self->first_row; row < self->table.row_count && !repeats; row++) {
        const char *cell = table_cell(&self->table, row, column);
        repeats = *cell && tally_name(values, span_of(cell)) > 1;
    }
    json_decref(values);
    return repeats;
}

bool check_other_columns(const struct label_table *self, const struct data_options *options,
                         struct error *err)
{
    for (size_t column = 0; column < self->table.width; column++) {
        const enum heading heading =
            is_free(self, column) ? heading_at(self, column) : HEADING_UNKNOWN;
        if (self->file == NO_PLACE && is_ignored_column(options, column_heading(self, column)))
            continue;
        if (self->group == NO_PLACE && !options->group_column &&
            (heading == HEADING_MAYBE_GROUP ||
             (heading == HEADING_UNKNOWN && is_free(self, column) &&
              ends_like_an_id(column_heading(self, column)) && repeats_a_value(self, column))))
            return fail_usage(
                err,
                "the column %s may name patients or the like, whose examples must stay "
                "together; set group_column to it, or to none",
                column_name(self, column).text);
        if (heading == HEADING_SPLIT && self->split == NO_PLACE && !options->split_column &&
            count_splits(self, column).filled > 0)
            return fail_usage(
                err,
                "the column %s may give a split, but does not say train, val or test; "
                "write those words, or set split_column: none",
                column_name(self, column).text);
    }
    return true;
}
