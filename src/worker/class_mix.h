/* What follows from a worker's own mix of classes. */
#pragma once

#include "worker/local_data.h"

/* Refuses a list that does not have a weight for each class. */
bool check_class_weights(const struct local_data *data, struct error *err);

/* Gives class_weights for these training images, or NULL for none. Release with free(). */
bool class_weights_for(const struct local_data *data, const struct images *images, double **weights,
                       struct error *err);

/* In a simulation, adds to scores on the common images what they mean for each of these ids: the
 * recall of each class, weighted by its share of that id's training images. Their mean is
 * `own_mix_accuracy`, and if `listed` they become `sites`. Only one task has such a mix. */
bool add_own_mix(const struct local_data *data, json_t *scores, struct id_range ids, bool listed,
                 struct error *err);
