/* A run's final metrics, with the scores that privacy has kept in a private_dir. */
#pragma once

#include "run/stored_run.h"

/* Those of an id that trains alone, or for -1 the run's; or NULL. `home` may be NULL. */
json_t *final_metrics_read(const struct run *run, struct storage *home, int64_t owner);
