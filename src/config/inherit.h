/* Weights suit only images that are prepared as those that they were trained on. */
#pragma once

#include "config/config.h"

/* Takes the shape of the input from model_path. With init_from or branch_from, sets each key of
 * that preparation that the user has not; off its default, it then counts as given. Weights that
 * cannot be read are left for whoever needs them to report. */
bool config_inherit(struct config *config, struct error *err);
