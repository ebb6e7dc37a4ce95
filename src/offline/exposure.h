/* What a reader of a run's directory can learn about each site. */
#pragma once

#include "base/json.h"
#include "config/config.h"

/* Goes by the files that are there, not by the settings alone. Gives {findings, sites}; see
 * fedavg_privacy(1). */
json_t *exposure_of_run(const char *path, struct error *err);

/* The same for a run that has not begun, if every site has this config. */
json_t *exposure_of_worker(const struct config *config, bool is_engine, struct error *err);
