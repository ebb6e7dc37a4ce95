/* Which worker this process is. */
#pragma once

#include <stdint.h>

#include "base/error.h"

struct id_range {
    int64_t first, last;
};

/* From `given` (--id), else the environment, else a prompt on standard input. */
bool identity_find(struct id_range *ids, const char *given, int64_t workers, struct error *err);
