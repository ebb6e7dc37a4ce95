/* The numbers in a table's other columns, such as an age, for fedavg_data statistics. */
#pragma once

#include "data/labels/columns.h"

/* Adds the row's to the file's `numbers`, and their headings to the set's `columns`. */
bool keep_numbers(const struct label_table *table, size_t row, char *decimal_mark,
                  struct data_file *file, struct dataset_index *dataset, struct error *err);
