/* The numbers in a table's other columns, such as an age, for fedavg_data statistics. */
#pragma once

#include "data/labels/columns.h"

/* Whether it has no role, and is no identifier. */
bool is_measurement(const struct label_table *table, size_t column,
                    const struct data_options *options);

/* Adds those of the kept columns to the file's `numbers`, and their headings to the set's
 * `columns`. */
bool keep_numbers(const struct label_table *table, size_t row, const bool *kept,
                  struct data_file *file, struct dataset_index *dataset, struct error *err);
