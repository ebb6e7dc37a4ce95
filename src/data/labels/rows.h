/* Giving each image what its row of a table says. */
#pragma once

#include "data/labels/columns.h"

/* Tells the set where its labels are from, and what its targets are called. */
bool rows_name_labels(const struct label_table *table, struct dataset_index *dataset,
                      struct error *err);

/* Sets the line of each image that has a row, and its class or targets, group and split where the
 * table has such columns. An error names the line. Without a finder, the rows are the last of the
 * set's files. */
bool rows_apply(const struct label_table *table, const struct finder *finder,
                struct dataset_index *dataset, struct error *err);
