/* What a worker says about its data before it trains. */
#pragma once

#include "worker/local_data.h"

/* Whatever could name a site's own files goes to `private_events`. */
void report_startup(struct event_sink events, struct event_sink private_events,
                    const struct local_data *data, const char *kernels);
