/* Takes a site through the queue, one study at a time. */
#pragma once

#include <signal.h>

#include "base/error.h"

struct agent_options {
    const char *dir;
    const char *worker, *data; /* The paths of fedavg_worker and fedavg_data. */
    bool once; /* It ends where it would wait for a new study, or for approval here. */
    const volatile sig_atomic_t *stop;
};

/* Changes the working directory to the site's, so that no reason names a path above that. */
bool agent_run(struct agent_options options, struct error *err);
