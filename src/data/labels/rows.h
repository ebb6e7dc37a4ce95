/* Giving each image what its row of a table says. */
#pragma once

#include "data/labels/columns.h"

/* Sets the line of each image that has a row, and its class, group and split where the table has
 * such columns. An error names the line. */
bool rows_apply(const struct label_table *table, const struct finder *finder,
                struct dataset_index *dataset, struct error *err);
