/* What each setting needs of a trainer. */
#pragma once

#include "config/config.h"
#include "federation/trainer.h"

/* Refuses, by name, a setting that needs a function which the trainer lacks. */
bool participant_check(const struct config *config, const struct trainer *trainer,
                       struct error *err);
