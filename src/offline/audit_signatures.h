/* The audit of a run that has a roster. */
#pragma once

#include "offline/stored_run.h"
#include "privacy/signer.h"

/* From now on each of the run's files is read under its signature. Without a `roster`, the run's
 * own copy serves, if it claims to have one. Release the signer either way. */
bool audit_under_roster(struct stored_run *run, struct signer *signer, const char *roster,
                        struct error *err);

/* Reads every file that should be signed, whether or not any round needs it. */
bool audit_signatures(const struct stored_run *run, struct error *err);
