#include "data/labels/numbers.h"

#include "base/json.h"
#include "data/labels/roles.h"

static bool is_missing(const char *cell)
{
    return !*cell || span_is_among(span_of(cell), "na n/a #n/a nan null none unknown ? - .");
}

static json_t *find_or_add(struct dataset_index *dataset, const char *heading)
{
    if (!dataset->columns)
        dataset->columns = json_object();
    if (!json_object_get(dataset->columns, heading))
        json_object_set_new_nocheck(
            dataset->columns, heading,
            json_pack("{sI}", "place", (json_int_t)json_object_size(dataset->columns)));
    return json_object_get(dataset->columns, heading);
}

bool keep_numbers(const struct label_table *table, size_t row, char *decimal_mark,
                  struct data_file *file, struct dataset_index *dataset, struct error *err)
{
    for (size_t column = 0; column < table->table.width; column++) {
        const char *heading = column_heading(table, column),
                   *cell = table_cell(&table->table, row, column);
        if (!*heading || !is_free(table, column) || is_ignored_column(&dataset->options, heading) ||
            is_missing(cell))
            continue;
        json_t *entry = find_or_add(dataset, heading);
        struct numbered_cell number = {(size_t)json_integer_at(entry, "place")};
        struct error fault;
        if (!entry)
            return fail_memory(err);
        if (cell_number(table, row, column, decimal_mark, &number.value, &fault)) {
            if (!bytes_append(&file->numbers, &number, sizeof number, err))
                return false;
        } else if (!json_object_get(entry, "fault") &&
                   json_object_set_new(entry, "fault", json_safe_string(fault.message)) != 0) {
            return fail_memory(err);
        }
    }
    return true;
}
