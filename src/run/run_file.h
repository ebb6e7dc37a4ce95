/* run.json as it is stored. Only this file knows of its older formats. */
#pragma once

#include "run/run.h"

enum { RUN_FORMAT = 4 };

#define PLANNED_KEY "planned_epochs"

/* Sets the run's `file`, and what that gives, as in today's format. Its settings have every value,
 * but for those that an older run did not record: there a worker's own holds. */
bool run_file_read(struct run *run, struct error *err);

/* Writes `file` in today's format, with the run's rules. */
bool run_file_publish(const struct run *run, json_t *file, unsigned flags, struct error *err);

/* As it stands now. Fails if the directory no longer holds this run. */
json_t *run_file_reread(const struct run *run, struct error *err);
bool run_confirm(const struct run *run, struct error *err);

/* In format 2, an epsilon of privacy: client held only against those outside the run. */
static inline bool run_overstates_noise(const struct run *run)
{
    return run->config->privacy == PRIVACY_CLIENT && config_quorum(run->config) > 1 &&
           json_integer_at(run->file, "format_version") < 3;
}
