/* Going back to the files of chosen examples, in whatever order those come. */
#pragma once

#include "data/format.h"

/* `index` is the example's among the contents, and `place` is its among all the selections. */
typedef bool example_reader(void *context, const struct contents *contents, size_t index,
                            size_t place, struct error *err);

enum example_part { PART_INPUT, PART_MASK };

/* Gives `take` that part of each selected example, once. Fails if a file has changed. */
bool dataset_reread(const struct dataset_index *dataset, const struct selection *selections,
                    size_t selection_count, enum example_part part, example_reader *take,
                    void *context, struct error *err);
