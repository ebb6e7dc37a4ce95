/* Which of a table's columns hold the classes, the groups and the split. */
#pragma once

#include "data/labels/columns.h"

/* Whether the column has no role so far. */
bool is_free(const struct label_table *self, size_t column);

/* Finds the label's column by the name `first`, and those of any further targets by the options. */
bool find_named_labels(struct label_table *self, const struct data_options *options,
                       const char *first, struct error *err);

/* Finds the columns of groups and of the split. A key that names no column of this table is no
 * error here, since another table may have it. */
bool find_group_and_split(struct label_table *self, const struct data_options *options,
                          struct error *err);

/* After that. If no column could hold labels, `label` stays NO_PLACE. */
bool find_labels(struct label_table *self, struct error *err);

/* Once the labels are known: fails if a column that is left may hold groups or a split. */
bool check_other_columns(const struct label_table *self, const struct data_options *options,
                         struct error *err);

/* Whether most of the column says train, val or test. */
bool column_names_splits(const struct label_table *self, size_t column);

bool repeats_a_value(const struct label_table *self, size_t column);

bool has_label_heading(const struct label_table *self);

/* The key, or else the model's if the table has that heading, or else NULL. */
const char *label_column_for(const struct label_table *self, const struct data_options *options);
