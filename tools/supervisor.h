/* Keeps a run's processes going, and shows what they do. */
#pragma once

#include <signal.h>

#include "config/config.h"

bool check_can_supervise(const struct config *config, struct error *err);

/* After a command has ended. */
bool check_has_run(const struct config *config, struct error *err);

struct job {
    /* A command's lacks what the command sets itself. It learns shared_dir and num_partitions. */
    struct config *config;
    const char *const *words; /* For each fedavg_worker, or else the command. They end with NULL. */
    const char *launch;       /* For a command: the value of LAUNCH_VARIABLE. Else NULL. */
    size_t processes;         /* A command begins with one, and says if it needs more. */
    const char *name;         /* One run of many shows only its troubles, under its name. */
    size_t
        first_device; /* Where device_name leaves a choice, processes take the devices in turn. */
};

/* Returns once all processes have ended. */
bool supervise(struct job job, const volatile sig_atomic_t *stop, struct error *err);
