/* What fedavg_launch tells a command that it runs. */
#pragma once

#include "config/config.h"

/* A JSON object: {config, settings, folder, processes}. The folder is that of a sweep's run.
 * fedavg_site gives the config alone, and is told nothing. */
#define LAUNCH_VARIABLE "FEDAVG_LAUNCH"

/* As config_load() or config_load_without_engine(), with a list of overrides. The launcher has the
 * last word. */
struct config *config_load_launched(const char *path, const json_t *overrides, bool for_engine,
                                    struct error *err);

/* Tells any launcher where the run is, and how many processes of this command it needs. */
void tell_launcher(const struct config *config, int64_t processes);
