/* Weights suit only images that are prepared as those that they were trained on. */
#pragma once

#include "config/config.h"

/* With init_from or branch_from, sets each key of that preparation that the user has not. It then
 * counts as given. A file that cannot be read is left for whoever needs it to report. */
bool config_inherit(struct config *config, struct error *err);
