/* Which worker this process is. */
#pragma once

#include "run/options.h"

/* From `given` (--id), else the environment, else a prompt on standard input.
 * docs/clusters.md has the rules. */
bool identity_find(struct id_range *ids, const char *given, int64_t workers, struct error *err);

/* This process's place among those that were started together, or else 0 of 1. */
void identity_find_rank(int64_t *rank, int64_t *count);
