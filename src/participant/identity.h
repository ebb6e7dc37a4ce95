/* Which worker this process is. */
#pragma once

#include "run/options.h"

/* From `given` (--id), else the environment, else a prompt on standard input.
 * docs/clusters.md has the rules. */
bool identity_find(struct id_range *ids, const char *given, int64_t workers, struct error *err);
