/* Finding segmentation masks, which would else pass for more images of their class. */
#pragma once

#include "data/dataset_index.h"

/* Moves the masks among the set's files to its masks, and gives each image its own, by their names.
 * Images without one are left out. */
bool masks_pair(struct dataset_index *dataset, struct error *err);

/* Fails if an image that no table has labelled or left out looks like a mask. */
bool check_no_masks(const struct dataset_index *dataset, struct error *err);
