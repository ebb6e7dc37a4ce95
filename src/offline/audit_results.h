/* Whether what a run leaves for its users fits its chain of models. */
#pragma once

#include "offline/stored_run.h"

/* Checks the final and the best model, and the sidecar of round `newest`. Fails with the fault. */
bool audit_results(const struct stored_run *run, int64_t newest, struct error *err);
