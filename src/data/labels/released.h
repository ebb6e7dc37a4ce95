/* How version 1.0 read a set. A run that it began keeps those pictures and labels. */
#pragma once

#include "data/dataset_index.h"

/* Leaves out the files that it did not see. */
void released_select(struct dataset_index *dataset);

/* Its guess at the classes is not repeated: the run has recorded what came of it. */
bool released_label(struct dataset_index *dataset, struct error *err);
