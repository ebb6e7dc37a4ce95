/* Classes from the names of folders, or of files. */
#pragma once

#include "data/labels/layout.h"

/* What class_from: auto makes of one path, without any check. */
struct span usual_class_of(const char *name, size_t inner);

/* Labels the images of those splits that no table has labelled. A test or validation set
 * without classes is left out. */
bool label_from_paths(struct dataset_index *dataset, const struct image_layout *layout,
                      struct error *err);
