/* Recomputes a run's global models from their updates, and checks its results and signatures. */
#pragma once

#include <jansson.h>

#include "base/error.h"
#include "run/stored_run.h"

/* {sound, rounds: [{round, result: "agrees" | "unchecked" | "fault", detail}]}, up to the first
 * fault. */
json_t *audit_run(const char *path, const char *roster, struct error *err);

/* Checks the final and the best model, and the sidecar of round `newest`. Fails with the fault. */
bool audit_results(const struct run *run, int64_t newest, struct error *err);

/* After stored_run_verify(), reads every file with one of these extensions that should be signed,
 * whether or not any round needs it. */
bool audit_signatures(const struct run *run, const char *extensions, struct error *err);
