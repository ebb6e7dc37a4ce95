/* fedavg_launch --sweep: many runs, as many at a time as there are cores. */
#pragma once

#include "command.h"
#include "report/history.h"

/* `processes` is for each run, or 0 for as few as it can do with. Prints the results. */
bool sweep(const struct arguments *arguments, size_t processes, struct error *err);

/* The report's tables, or with --json each run's directory and test metrics. */
bool print_histories(const struct arguments *arguments, const struct histories *all,
                     struct error *err);
