/* Segmentation masks, which would pass for more images of their class. */
#pragma once

#include "data/dataset_index.h"

/* Fails if an image that no table has labelled or left out looks like a mask. */
bool check_no_masks(const struct dataset_index *dataset, struct error *err);
