/* Dividing a set's test or validation images among sites, so that pooled figures count each once.
 */
#pragma once

#include "data/dataset_index.h"
#include "run/partition.h"

/* Each worker gets a mix of classes like that of its training images, and no group is divided.
 * Release whether it succeeds or not. */
bool share_out_split(struct partitions *shares, const struct dataset_index *dataset,
                     enum split split, const struct partitions *training, size_t workers,
                     struct error *err);
