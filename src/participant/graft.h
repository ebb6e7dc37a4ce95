/* Begins a branch: copies a model of its trunk, and all that goes with it and still applies. */
#pragma once

#include "federation/federation.h"
#include "participant/trainer.h"

/* The model goes last, so whoever finds it finds the rest. */
bool graft_branch(const struct federation *federation, const struct trainer *trainer,
                  struct error *err);

/* Brings along what our ids have kept in private_dir, unless that has been done. */
bool graft_private_state(const struct federation *federation, const struct trainer *trainer,
                         struct error *err);
