/* A CSV or TSV file, as rows of cells. */
#pragma once

#include "base/memory.h"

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

/* Stops after `most_rows`, unless that is 0. Release whether it succeeds or not. */
bool table_parse(struct table *table, const struct bytes *file, char delimiter, size_t most_rows,
                 struct error *err);
void table_release(struct table *table);

/* "" beyond the row's end. */
const char *table_cell(const struct table *table, size_t row, size_t column);
