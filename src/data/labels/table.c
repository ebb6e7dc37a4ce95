#include "data/labels/table.h"

#include <csv.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

void table_release(struct table *table)
{
    free(table->text.data);
    free(table->cells.data);
    free(table->rows);
    *table = (struct table){0};
}

const char *table_cell(const struct table *table, size_t row, size_t column)
{
    const uint32_t *starts = (const void *)table->cells.data;
    return column < table->rows[row].width
               ? (const char *)table->text.data + starts[table->rows[row].first_cell + column]
               : "";
}

void table_copy_cell(struct table *table, size_t row, size_t column, size_t from_row,
                     size_t from_column)
{
    uint32_t *starts = (void *)table->cells.data;
    starts[table->rows[row].first_cell + column] =
        starts[table->rows[from_row].first_cell + from_column];
}

bool table_add_cell(struct row_builder *builder, struct span cell, struct error *err)
{
    struct table *table = builder->table;
    const uint32_t start = (uint32_t)table->text.size;
    cell = trimmed(cell);
    if (builder->column++ >= MAX_COLUMNS)
        return cell.length == 0 ||
               fail_damaged(err, "more than the limit of %d columns", MAX_COLUMNS);
    if (table->cells.size / sizeof start >= MAX_TABLE_BYTES)
        return fail_damaged(err, "more than the limit of %d cells", MAX_TABLE_BYTES);
    utf8proc_uint8_t *composed = NULL;
    const utf8proc_ssize_t length =
        utf8proc_map((const utf8proc_uint8_t *)cell.text, (utf8proc_ssize_t)cell.length, &composed,
                     UTF8PROC_STABLE | UTF8PROC_COMPOSE);
    const bool added = (length >= 0 && !memchr(cell.text, '\0', cell.length))
                           ? bytes_append(&table->text, composed, (size_t)length + 1, err) &&
                                 bytes_append(&table->cells, &start, sizeof start, err)
                           : fail_damaged(err, "not UTF-8; save it as CSV UTF-8");
    free(composed);
    builder->row.width = cell.length > 0 ? (uint32_t)builder->column : builder->row.width;
    return added;
}

static bool add_row(struct table *table, struct table_row row, struct error *err)
{
    if (table->row_count == MAX_ROWS)
        return fail_damaged(err, "more than the limit of %d rows", MAX_ROWS);
    struct table_row *rows =
        grow(table->rows, &table->row_capacity, table->row_count + 1, sizeof row, err);
    if (!rows)
        return false;
    table->rows = rows;
    rows[table->row_count++] = row;
    table->width = max_size(table->width, row.width);
    return true;
}

bool table_end_row(struct row_builder *builder, struct error *err)
{
    const struct table_row row = builder->row;
    if (row.width > 0 && !add_row(builder->table, row, err))
        return false;
    builder->table->cells.size = (row.first_cell + row.width) * sizeof(uint32_t);
    *builder = (struct row_builder){builder->table, {row.first_cell + row.width}};
    return true;
}

struct reader {
    struct row_builder builder;
    struct error *err;
    bool skips_empty_cells, failed;
};

static void on_cell(void *text, size_t length, void *context)
{
    struct reader *self = context;
    if (!self->failed && (length > 0 || !self->skips_empty_cells))
        self->failed =
            !table_add_cell(&self->builder, (struct span){text ? text : "", length}, self->err);
}

static void on_row(int ending, void *context)
{
    (void)ending;
    struct reader *self = context;
    self->failed = self->failed || !table_end_row(&self->builder, self->err);
}

/* Up to and with its end, which may be LF, CR LF or CR. */
static size_t line_length(const uint8_t *text, size_t size)
{
    size_t length = 0;
    while (length < size && text[length] != '\n' && text[length] != '\r')
        length++;
    const bool is_pair = length + 1 < size && text[length] == '\r' && text[length + 1] == '\n';
    return min_size(length + 1 + is_pair, size);
}

/* It is fed a line at a time, so that each row knows the line on which it begins. */
static bool feed(struct csv_parser *parser, struct reader *self, const struct bytes *file,
                 size_t most_rows)
{
    size_t at = file->size >= 3 && memcmp(file->data, "\ufeff", 3) == 0 ? 3 : 0;
    for (uint32_t line = 1; at < file->size && !self->failed; line++) {
        if (most_rows > 0 && self->builder.table->row_count >= most_rows)
            return true;
        const size_t length = line_length(file->data + at, file->size - at);
        self->builder.row.line = self->builder.row.line ? self->builder.row.line : line;
        if (csv_parse(parser, file->data + at, length, on_cell, on_row, self) < length)
            return fail_memory(self->err);
        at += length;
    }
    csv_set_opts(parser, CSV_STRICT | CSV_STRICT_FINI); /* Not before: a 5" disk is a fine cell. */
    if (!self->failed && csv_fini(parser, on_cell, on_row, self) != 0)
        return fail_damaged(self->err, "a quote is never closed");
    return !self->failed;
}

bool table_parse(struct table *table, const struct bytes *file, char delimiter, size_t most_rows,
                 struct error *err)
{
    struct reader self = {{table}, err, delimiter == ' '};
    struct csv_parser parser;
    *table = (struct table){0};
    csv_init(&parser, CSV_REPALL_NL);
    csv_set_delim(&parser, (unsigned char)delimiter);
    csv_set_blk_size(&parser, 1 << 20);
    const bool parsed = feed(&parser, &self, file, most_rows);
    csv_free(&parser);
    return parsed || fail_within(err, "line %u", self.builder.row.line);
}
