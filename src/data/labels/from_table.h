/* Classes and groups from a table. */
#pragma once

#include "data/labels/layout.h"

/* Finds the set's table, if it has one, and applies it. Marks the splits in which it labels any
 * picture; there, pictures without a label are left out. */
bool label_from_table(struct dataset_index *dataset, const struct picture_layout *layout,
                      bool from_table[SPLIT_COUNT], struct error *err);
