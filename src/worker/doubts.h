/* Training data that can be read, but will teach a model little. */
#pragma once

#include "checkpoint/layout.h"
#include "worker/local_data.h"

/* Once they are loaded. The warnings depend on the examples, so `events` must be private. */
void warn_of_doubtful_data(const struct local_data *data, const struct layout *model,
                           struct event_sink events);
