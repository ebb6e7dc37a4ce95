/* A site's worker or trainer, with whatever that starts. No shell sees its words. */
#pragma once

#include <sys/wait.h>

#include "base/json.h"

struct process {
    pid_t pid; /* 0 while there is none. */
    int lifeline;
};

/* It finds its config and its id in the environment, and dies with us. */
bool process_start(struct process *self, const json_t *words, const char *config, int64_t id,
                   struct error *err);

bool process_has_ended(struct process *self, int *status);

/* Asks, and after a while insists. */
void process_stop(struct process *self);
