/* Where a table and the pictures' paths could each give the classes. */
#pragma once

#include "data/labels/columns.h"
#include "data/labels/folder.h"

/* After the table has been applied: fails if the paths of `main` tell another story. */
bool check_table_against_paths(const struct label_table *table, const struct dataset_index *dataset,
                               struct folder main, struct error *err);

/* Fails if a file that gave no labels looks as if it had been meant to. */
bool check_unused_table(const struct data_file *file, struct folder main,
                        const struct finder *finder, struct error *err);
