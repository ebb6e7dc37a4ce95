/* branch_from: the combined model of another run that this one goes on from. */
#pragma once

#include "run/stored_run.h"

/* In the metadata of the branch's first model, and so of all that follow: that model's round. */
#define BRANCH_ROUND_KEY "branch_round"

/* That other run. It must not move while it is open. */
struct parent_run {
    struct run run;
    char *path;
    struct checkpoint *model; /* Not yet checked. */
    int64_t round;
    struct roster ours; /* The branch's, if it has one. */
};

/* That of the config's branch_from. Close whether it succeeds or not. */
bool parent_run_open(struct parent_run *self, const struct config *config, struct error *err);
void parent_run_close(struct parent_run *self);

/* A site is known by its key, and its id changes when one before it leaves. -1 for a new site. */
int64_t parent_run_former_id(const struct parent_run *self, int64_t id);

/* Whether these settings are there as they are here. `keys` has spaces between them; after a "-",
 * it names those that may differ. */
bool parent_run_shares(const struct parent_run *self, const struct federation_options *options,
                       const char *keys);

/* In place of the checksum of data that may not be told of. */
#define WITHHELD "withheld"

/* In a record that has that: its data are those that the id had in the parent run. */
#define AS_PARENT_KEY "as_trunk"

/* Whether all of a branch's data are known to be its parent run's. */
bool branch_has_same_data(struct storage *storage, const struct config *config,
                          const json_t *branch);

/* That of a run's common data, or each site's; "" where a worker brings data of its own kind. */
json_t *list_data_checksums(struct storage *storage, const struct config *config);

/* What a new run.json says of its parent run: {run, round, epoch, crc32, method, data, classes,
 * ledgers}. Refuses settings that cannot go on from there. */
json_t *branch_describe(const struct federation_options *options, struct error *err);

/* Holds branch_from against an existing run's description, or NULL. The file may be gone by now. */
bool branch_check(const json_t *branch, const struct config *config, struct error *err);
