/* Whether what a run leaves for its users fits its chain of models. */
#pragma once

#include "run/stored_run.h"

/* Checks the final and the best model, and the sidecar of round `newest`. Fails with the fault. */
bool audit_results(const struct run *run, int64_t newest, struct error *err);
