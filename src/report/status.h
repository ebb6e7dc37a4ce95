/* Where a run stands, from its directory alone. */
#pragma once

#include <jansson.h>

#include "base/memory.h"

/* {run, round, epochs, finished, test_accuracy, waiting_for, workers: [{id, state, phase, round,
 * host, pid, text, delivered}]}. A state is "alive", "dead", "left", "absent" (never seen) or
 * "unknown": a worker on another machine can only be judged against a `previous` look. */
json_t *status_read(const char *path, const json_t *previous, struct error *err);

bool status_is_uncertain(const json_t *status);

/* A table for people, in at most `most_rows` rows of workers. Release with free(). */
char *status_format(const json_t *status, size_t most_rows, struct error *err);
