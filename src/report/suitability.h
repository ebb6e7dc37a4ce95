/* Whether a directory will do for a run. */
#pragma once

#include <jansson.h>

#include "base/error.h"

/* {usable, checks: [{name, result: "ok" | "warning" | "fault", detail}]}. Leaves nothing behind. */
json_t *check_suitability(const char *path, struct error *err);
