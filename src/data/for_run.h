/* A config's data, as its run reads them, and what there is to say about them. */
#pragma once

#include "base/event.h"
#include "data/dataset_index.h"

/* In a run's record of its data, this key says that today's rules were used. */
#define READING_KEY "reading"
enum { READING_RULES = 2 };

/* If version 1.0 began the run in shared_dir, the set is read as it was then. `id` matters only
 * under partition: own, and may be negative for none. */
struct dataset_index *dataset_for_run(const struct config *config, int64_t id,
                                      const volatile sig_atomic_t *stop, struct error *err);

/* Adds the warnings that are for a set which is to be trained on, and not merely scored. */
void dataset_warn_of_gaps(struct dataset_index *dataset, const struct config *config);

void dataset_emit_warnings(const struct dataset_index *dataset, struct event_sink events);
