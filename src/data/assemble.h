/* From the files that a scan found to one data set. */
#pragma once

#include "data/dataset_index.h"

/* Takes every file in dataset->files, sorted, and leaves those of the set. */
bool dataset_assemble(struct dataset_index *dataset, struct error *err);
