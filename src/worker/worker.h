/* fedavg_worker: a participant that trains with an engine, from reading the data to the test
 * result. */
#pragma once

#include "worker/simulator.h"

/* Trains until the run is finished, and returns a list of its final metrics: one, or with
 * `exchange: none` one for each id. Ends with ERROR_STOPPED soon after `*stop` is set. The
 * simulator may be NULL. */
json_t *worker_run(const struct config *config, const struct simulator *simulator,
                   struct id_range ids, const volatile sig_atomic_t *stop, struct event_sink events,
                   struct error *err);
