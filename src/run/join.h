/* A worker's side of run.json: creating it, or holding its own settings against it. */
#pragma once

#include "run/run_file.h"

bool run_join(struct run *run, const struct federation_options *options, struct error *err);

/* Raises the run's num_epochs. Call it once nothing can refuse this worker any more. */
bool run_extend(const struct run *run, int64_t epochs, struct error *err);

/* Whether another worker has raised it beyond ours, and so will not stop where we do. */
bool run_is_extended(const struct run *run);
