/* Where a table and the images' paths could each give the classes. */
#pragma once

#include "data/labels/columns.h"
#include "data/labels/folder.h"

/* After the table has been applied: fails if the paths of `main` tell another story. */
bool check_table_against_paths(const struct label_table *table, const struct dataset_index *dataset,
                               struct folder main, struct error *err);

/* A tally of the classes that the paths alone would give, and the class_from that says so. */
json_t *tally_path_classes(struct folder main);
const char *path_key(struct folder main);
