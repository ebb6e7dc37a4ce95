/* Choosing the validation images, so that the choice stands when the data grow. */
#pragma once

#include "data/dataset_index.h"

/* The rule of a new run on this set. */
enum holdout_rule holdout_rule_for(const struct dataset_index *dataset,
                                   const struct config *config);

/* Sets holdout.marks, by holdout.rule. Each image or group has a draw of its own, and validates if
 * that is below validation_fraction. Unless the exceptions are given, it makes the fewest that keep
 * each class on both sides; or none, for private data. */
bool holdout_draw(struct dataset_index *dataset, const struct config *config, struct error *err);
