/* From what each file of one example has been found to be, to numbers. */
#pragma once

#include "data/dataset_index.h"

/* Drops the files that were left out, and sets the classes, the files' labels and the groups. */
bool assign_numbers(struct dataset_index *dataset, struct error *err);
