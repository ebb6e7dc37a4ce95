/* A file of delimited text or of JSON Lines, as rows of cells. */
#pragma once

#include "base/memory.h"
#include "base/text.h"

enum { MAX_TABLE_BYTES = 1 << 27, MAX_COLUMNS = 1024, MAX_ROWS = 1 << 22 };

struct table_row {
    uint32_t first_cell, width; /* The width leaves out empty cells at the end. */
    uint32_t line;
};

/* Empty rows are left out. Cells are trimmed, and have their accents composed. */
struct table {
    struct bytes text, cells; /* The cells' text, and where each starts as a uint32_t. */
    struct table_row *rows;
    size_t row_count, row_capacity, width;
};

/* Stops after `most_rows`, unless that is 0. Spaces in a row count as one delimiter. Release
 * whether it succeeds or not. */
bool table_parse(struct table *table, const struct bytes *file, char delimiter, size_t most_rows,
                 struct error *err);
void table_release(struct table *table);

/* For a reader: adds a cell to the row being built, and then that row, unless it is empty. */
struct row_builder {
    struct table *table;
    struct table_row row;
    size_t column;
};

bool table_add_cell(struct row_builder *builder, struct span cell, struct error *err);
bool table_end_row(struct row_builder *builder, struct error *err);

/* Makes a cell within its row's width say what another does. */
void table_copy_cell(struct table *table, size_t row, size_t column, size_t from_row,
                     size_t from_column);

/* "" beyond the row's end. */
const char *table_cell(const struct table *table, size_t row, size_t column);
