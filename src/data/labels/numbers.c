#include "data/labels/numbers.h"

#include <ctype.h>
#include <string.h>

#include "base/json.h"
#include "data/labels/roles.h"

static bool is_missing(const char *cell)
{
    return !*cell || span_is_among(span_of(cell), "na n/a #n/a nan null none unknown ? - .");
}

bool is_measurement(const struct label_table *table, size_t column,
                    const struct data_options *options)
{
    const char *heading = column_heading(table, column);
    const enum heading kind = heading_of(heading);
    return *heading && is_free(table, column) && !is_ignored_column(options, heading) &&
           kind != HEADING_PATIENT && kind != HEADING_CASE &&
           !has_word_among(heading, "id uid mrn accession");
}

static struct number_column *find_or_add(struct dataset_index *dataset, const char *heading,
                                         struct error *err)
{
    struct name lower = name_of("%s", heading); /* One site's BMI is another's bmi. */
    for (char *letter = lower.text; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    const struct number_column fresh = {
        dataset_keep_name(dataset, span_of(make_printable(lower.text)), err)};
    struct number_column *columns = (void *)dataset->columns.data;
    const size_t count = dataset->columns.size / sizeof fresh;
    for (size_t i = 0; i < count; i++)
        if (columns[i].heading == fresh.heading)
            return &columns[i];
    return fresh.heading && bytes_append(&dataset->columns, &fresh, sizeof fresh, err)
               ? (struct number_column *)dataset->columns.data + count
               : NULL;
}

static bool keep_number(const struct label_table *table, size_t row, size_t column,
                        struct data_file *file, struct dataset_index *dataset, struct error *err)
{
    const char *cell = table_cell(&table->table, row, column);
    struct number_column *own = find_or_add(dataset, column_heading(table, column), err);
    struct error fault;
    double value;
    if (!own)
        return false;
    own->has_digits |= isdigit((unsigned char)*cell) != 0;
    if (!cell_number(table, row, column, &own->decimal_mark, &value, &fault))
        return own->fault || (own->fault = dataset_keep_name(dataset, span_of(fault.message), err));
    const struct numbered_cell number = {
        (size_t)(own - (struct number_column *)dataset->columns.data), value};
    return bytes_append(&file->numbers, &number, sizeof number, err);
}

bool keep_numbers(const struct label_table *table, size_t row, const bool *kept,
                  struct data_file *file, struct dataset_index *dataset, struct error *err)
{
    for (size_t column = 0; column < table->table.width; column++)
        if (kept[column] && !is_missing(table_cell(&table->table, row, column)) &&
            !keep_number(table, row, column, file, dataset, err))
            return false;
    return true;
}
