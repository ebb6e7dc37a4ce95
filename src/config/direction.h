/* Whether the best model has the highest figure or the lowest. */
#pragma once

#include "config/config.h"

/* Sets best_is from the name in best_by, unless it is given. Refuses a name that does not tell. */
bool config_find_direction(struct config *config, struct error *err);
