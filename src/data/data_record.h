/* What a run records of a worker's data, in state/data.json or state/site_<id>.json. */
#pragma once

#include "data/dataset_index.h"
#include "storage/storage.h"

/* All of it: counts, the run's classes, a checksum and the holdout, but no path. */
json_t *data_record_of(const struct dataset_index *dataset, size_t largest_partition);

/* The same for the shared directory, without what would confirm a guess at an image. Under privacy
 * it keeps only what the others need. */
json_t *data_record_withheld(const struct dataset_index *dataset, size_t largest_partition,
                             const struct config *config);

/* Whether nothing in the record tells of other images, labels or groups. */
bool data_record_fits(const json_t *record, const struct dataset_index *dataset);

/* The record may be NULL. */
enum likeness data_record_compare(const json_t *record, const struct dataset_index *dataset);

/* One of format 1 or 2 lists the set's own classes instead, and a library worker's none. */
bool data_record_has_run_classes(const json_t *record);

/* Sets the rule and the exceptions, if the record has them. */
bool data_record_holdout(const json_t *record, struct holdout *holdout);

/* What a stored run has of this id's data: the fullest record, or NULL. `run` is its run.json. If
 * `id` is negative, it is the record of any site that fits the set. */
json_t *data_record_find(struct storage *storage, const json_t *run, const struct config *config,
                         int64_t id, const struct dataset_index *dataset);
