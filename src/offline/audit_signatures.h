/* The audit of a run that has a roster. */
#pragma once

#include "run/stored_run.h"

/* After stored_run_verify(), reads every file with one of these extensions that should be signed,
 * whether or not any round needs it. */
bool audit_signatures(const struct run *run, const char *extensions, struct error *err);
