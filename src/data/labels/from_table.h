/* Classes, groups and the split, from tables and lists. */
#pragma once

#include "data/labels/layout.h"

/* Applies the set's tables. Marks the splits in which they label any
 * image; there, images without a label are left out. */
bool label_from_table(struct dataset_index *dataset, struct image_layout *layout,
                      struct error *err);
