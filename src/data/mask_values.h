/* What the values in a set's masks stand for. */
#pragma once

#include "data/dataset_index.h"

/* Reads every mask. A value is its class's number, and 255 has none; but if there is only 0 and
 * 255, those are the classes 0 and 1. Names the classes by their numbers, unless a pack has named
 * them. */
bool masks_survey(struct dataset_index *dataset, struct error *err);

/* Fails if the values look like shades of grey, and not like numbers of classes. */
bool masks_check_numbering(const struct dataset_index *dataset, struct error *err);
