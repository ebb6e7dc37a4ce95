/* The runs that --sweep asks for. */
#pragma once

#include "command.h"

enum { MAX_SWEPT_KEYS = 16, MAX_SWEPT_RUNS = 1000 };

struct planned_run {
    char name[256]; /* Of its folder. */
    const char
        *overrides[MAX_SWEPT_KEYS + 2]; /* Its values, its shared_dir, and room for one more. */
    size_t override_count;
    char *place; /* That shared_dir, as an override. */
    struct config *config;
};

struct sweep_plan {
    struct axis {
        struct span key;
        char **values; /* Each as KEY=VALUE. */
        size_t count;
    } axes[MAX_SWEPT_KEYS];
    size_t axis_count;
    char *folder; /* NULL for a command. */
    struct planned_run *runs;
    size_t count;
};

/* Passes over combinations that no config may have, and says so; but every value must have a run.
 * Release whether it succeeds or not. */
bool sweep_plan_create(struct sweep_plan *plan, const struct arguments *arguments,
                       struct error *err);
void sweep_plan_release(struct sweep_plan *plan);
