/* Where a run stands, from its directory alone. */
#pragma once

#include "base/memory.h"
#include "federation/liveness.h"
#include "run/stored_run.h"

/* What earlier looks have seen. Starts as {0}; release with free(watch.peers). */
struct status_watch {
    struct peer *peers;
    size_t workers;
    char run[17];
};

/* {run, round, epochs, finished, test_accuracy, test, waiting_for, position, warnings, workers:
 * [{id, state, phase, round, host, pid, text, delivered, left_out, outliers}]}. A state is "alive",
 * "dead", "left", "absent" (never seen) or "unknown": a worker on another machine can only be
 * judged over several looks. */
json_t *status_read(const char *path, struct status_watch *watch, struct error *err);
json_t *status_of_run(const struct run *run, struct status_watch *watch, struct error *err);

bool status_is_uncertain(const json_t *status);

/* A table for people, in at most `most_rows` rows of workers. Release with free(). */
char *status_format(const json_t *status, size_t most_rows, struct error *err);
