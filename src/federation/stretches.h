/* Under partial_sums a file stands for a stretch of ids. A process may come back with other ids, so
 * stretches can overlap. They count from the lowest id up, and a file inside one is passed over. */
#pragma once

#include "federation/run.h"

/* The last id that this id's file of the round stands for; or -1 if there is none that follows the
 * run's parent, where that is known. */
int64_t stretch_end(const struct run *run, int64_t id, int64_t workers);

/* `delivered` has the ids whose files are there. Adds those that the files stand for. */
void stretches_extend(const struct run *run, const struct federation_options *options,
                      bool *delivered);

/* Without a listing, marks our ids that have been delivered. */
void stretches_find_own(const struct run *run, const struct federation_options *options,
                        const bool *sampled, bool *delivered);
