/* Begins a branch: copies a model of its parent run, and all that goes with it and still applies.
 */
#pragma once

#include "federation/federation.h"
#include "federation/trainer.h"

/* The model goes last, so whoever finds it finds the rest. `has_state`: whether our ids save any.
 */
bool inherit_run(const struct federation *federation, const struct trainer *trainer, bool has_state,
                 struct error *err);

/* Brings along the state of our ids that the leader could not, unless that has been done. */
bool inherit_own_state(const struct federation *federation, const struct trainer *trainer,
                       bool has_state, struct error *err);
