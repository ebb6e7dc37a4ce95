/* What a worker says before it trains: what it found, and what looks like a mistake. */
#pragma once

#include "worker/local_data.h"

void report_startup(struct event_sink events, const struct local_data *data, const char *kernels);
