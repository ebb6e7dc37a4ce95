/* How the learning rate changes over a run. */
#pragma once

#include "config/config.h"

/* The rate for a step, counted from 0 over the whole run. */
double schedule_rate(const struct config *config, size_t steps_per_epoch, size_t step);
