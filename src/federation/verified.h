/* Reading a run under its signatures, without taking part in it. */
#pragma once

#include "privacy/signer.h"

/* Attaches the signer, whose roster has been read, and checks run.json. Release it either way. */
bool verify_run(struct signer *signer, struct storage *storage, struct error *err);

/* The same under the run's own copy of its roster. Only if each of those keys is in `trusted` does
 * that prove anything; it may be NULL. */
bool verify_run_by_copy(struct signer *signer, struct storage *storage,
                        const struct roster *trusted, struct error *err);

/* For one that will learn the run's name later. */
void attach_to_run(struct signer *signer, struct storage *storage);

/* It must have a key for each worker, and no more. */
bool read_config_roster(struct roster *roster, const char *path, int64_t workers,
                        struct error *err);

/* Adds the likely causes to a failure to read run.json. */
void explain_unsigned_run(struct storage *storage, const struct roster *ours, struct error *err);
