/* A run's classes, in the order of the model's outputs. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "data/dataset_index.h"

/* What a model's metadata list, or NULL. The model may be NULL. */
json_t *classes_of_model(const struct checkpoint *model);

/* A new reference to the list if it is one of names, and else NULL. */
json_t *classes_if_sound(json_t *list);

/* Numbers the set's labels by the key `classes`, or by `recorded`, which the key must then equal.
 * With neither they stay the set's own, unless those look like a mistake. `source` says where the
 * recorded ones are from. */
bool dataset_settle_classes(struct dataset_index *dataset, const struct config *config,
                            json_t *recorded, const char *source, struct error *err);

/* Appends the line for a config that lists the classes. */
void append_classes_line(struct error *err, const json_t *classes);
