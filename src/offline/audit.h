/* Recomputes a run's global models from their updates. */
#pragma once

#include <jansson.h>

#include "base/error.h"

/* {sound, rounds: [{round, result: "agrees" | "unchecked" | "fault", detail}]}, up to the first
 * fault. */
json_t *audit_run(const char *path, const char *roster, struct error *err);
