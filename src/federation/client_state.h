/* What an id keeps to itself from round to round, such as its optimizer's state. */
#pragma once

#include "federation/store.h"

/* Save it before submitting the round's update. */
bool client_state_save(struct run *run, int64_t id, struct checkpoint *state, struct error *err);

/* Loads the newest from before the current round, and sets `*round` to its round, or to -1. If
 * `*state` is NULL it takes any layout, and is given a new checkpoint if there is a state. */
bool client_state_load(const struct run *run, int64_t id, struct checkpoint **state, int64_t *round,
                       struct error *err);
