/* fedavg_data statistics: a site's part in describing the sites' data together. */
#pragma once

#include <signal.h>

#include "base/event.h"
#include "config/config.h"

/* Refuses settings that it cannot honour. */
bool statistics_check(const struct config *config, struct error *err);

/* Gives what it has published as STATISTICS_FILE. `id` is as identity_find() takes it. */
json_t *statistics_run(const struct config *config, const char *id, struct event_sink events,
                       const volatile sig_atomic_t *stop, struct error *err);
