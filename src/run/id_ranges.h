/* Under partial_sums a file stands for every id that is drawn from its own to its last. A process
 * may come back with other ids, so ranges can overlap. They count from the lowest id up, and a file
 * inside one is passed over. */
#pragma once

#include "run/store.h"

/* In an entry of "contributors": the id whose file holds this one's term. */
#define SUMMED_IN_KEY "summed_in"

/* Marks those of the ids that the round's files stand for, without a listing. */
void ranges_find(const struct run *run, struct id_range ids, const bool *sampled, bool *delivered);

/* `delivered` has the ids whose files are there. Adds those that the files stand for. */
void ranges_extend(const struct run *run, struct id_range own, bool *delivered);

/* Records in a sum's metadata what has gone into it. */
bool range_label(struct checkpoint *sum, json_t *summands, struct error *err);

/* The reverse. Fails as ERROR_DAMAGED unless they are the drawn ids of its range, their samples add
 * up to its own, and its author may sign for them all. */
json_t *range_summands(const struct run *run, const struct checkpoint *sum, int64_t first,
                       struct error *err);
