/* What a participant tells its user about the run. */
#pragma once

#include "federation/federation.h"
#include "federation/trainer.h"

void announce_start(const struct federation *federation, bool validates);
void announce_epoch(const struct federation *federation, const struct local_round *round,
                    const json_t *validation);

/* `metrics` is NULL if this worker has no part in the final ones. */
void announce_end(const struct federation *federation, const json_t *metrics);
