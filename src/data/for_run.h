/* A config's data, as its run reads them, and what there is to say about them. */
#pragma once

#include "base/event.h"
#include "data/dataset_index.h"
#include "run/partition.h"

/* With the run's classes, and its holdout. A stored run in shared_dir keeps both, and a branch
 * takes them over. A tool gives a negative `id`: then the data need not be the stored run's, and a
 * site need not know the run's classes. */
struct dataset_index *dataset_for_run(const struct config *config, int64_t id,
                                      const volatile sig_atomic_t *stop, struct error *err);

/* What the model takes: the set's own shape, if it has one, as far as the config says nothing. */
struct shape dataset_shape(const struct dataset_index *dataset, const struct config *config);

/* With the set's groups and holdout. */
struct partition_options partition_options_from(const struct config *config,
                                                const struct dataset_index *dataset);

/* Adds the warnings that are for a set which is to be trained on, and not merely scored. */
void dataset_warn_of_gaps(struct dataset_index *dataset, const struct config *config);

void dataset_emit_warnings(const struct dataset_index *dataset, struct event_sink events);
