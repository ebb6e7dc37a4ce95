#include "data/labels/json_lines.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"

static bool add_value(struct row_builder *builder, const json_t *value, struct error *err)
{
    if (!value || json_is_null(value) || json_is_string(value))
        return table_add_cell(builder,
                              span_of(json_is_string(value) ? json_string_value(value) : ""), err);
    char *text = json_format(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15), err);
    const bool added = text && table_add_cell(builder, span_of(text), err);
    free(text);
    return added;
}

/* `keys` has those of all lines so far, in the order of their columns. */
static bool add_line(struct row_builder *builder, json_t *keys, struct span line, struct error *err)
{
    json_t *object = json_parse(line.text, line.length, err), *value;
    bool added = object && (json_is_object(object) || fail_damaged(err, "not a JSON object")) &&
                 (json_merge(keys, object, KEEP_EXISTING) || fail_memory(err)) &&
                 (json_object_size(keys) <= MAX_COLUMNS ||
                  fail_damaged(err, "more than the limit of %d columns", MAX_COLUMNS));
    const char *key;
    json_object_foreach (keys, key, value)
        added = added && add_value(builder, json_object_get(object, key), err);
    json_decref(object);
    return added && table_end_row(builder, err);
}

/* The keys are known only at the end. */
static bool add_header(struct row_builder *builder, json_t *keys, struct error *err)
{
    struct table *table = builder->table;
    const size_t rows = table->row_count;
    const char *key;
    json_t *value;
    json_object_foreach (keys, key, value)
        if (!table_add_cell(builder, span_of(key), err))
            return false;
    if (!table_end_row(builder, err))
        return false;
    if (table->row_count == rows)
        return fail_damaged(err, "it has no keys");
    const struct table_row header = table->rows[rows];
    memmove(table->rows + 1, table->rows, rows * sizeof header);
    table->rows[0] = header;
    return true;
}

bool json_lines_parse(struct table *table, const struct bytes *file, struct error *err)
{
    struct row_builder builder = {table};
    json_t *keys = json_or_fail(json_object(), err);
    bool parsed = keys != NULL;
    *table = (struct table){0};
    uint32_t number = 1;
    for (size_t at = 0, length; parsed && at < file->size; at += length + 1, number++) {
        const char *start = (const char *)file->data + at,
                   *end = memchr(start, '\n', file->size - at);
        length = end ? (size_t)(end - start) : file->size - at;
        const struct span line = trimmed((struct span){start, length});
        builder.row.line = number;
        parsed = line.length == 0 || add_line(&builder, keys, line, err) ||
                 fail_within(err, "line %u", number);
    }
    parsed = parsed && add_header(&builder, keys, err);
    json_decref(keys);
    return parsed;
}
