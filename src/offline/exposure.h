/* What a reader of a run's directory can learn about each site. */
#pragma once

#include "base/json.h"

/* Goes by the files that are there, not by the settings alone. Gives {findings, sites}; see
 * fedavg_privacy(1). */
json_t *exposure_of_run(const char *path, struct error *err);
