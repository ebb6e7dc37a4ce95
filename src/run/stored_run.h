/* A run's directory, opened only to be read. */
#pragma once

#include <string.h>

#include "privacy/private_dir.h"
#include "run/store.h"

/* Close whether it succeeds or not. */
bool stored_run_open(struct run *run, const char *path, struct error *err);
void stored_run_close(struct run *run);

/* From now on each of the run's files is read under its signature. The first takes the path of a
 * roster; without one, it does as the second if the run claims to have any. That goes by the run's
 * own copy, which proves something only if one of `trusted` has signed under it. */
bool stored_run_verify(struct run *run, const char *roster, struct error *err);
bool stored_run_verify_by_copy(struct run *run, const struct roster *trusted, struct error *err);

/* Puts the run's signer, whose roster has been read, over its storage. */
void attach_signer(const struct run *run);

/* It must have a key for each worker, and no more. */
bool read_config_roster(struct roster *roster, const char *path, int64_t workers,
                        struct error *err);

/* Always false. Adds the likely causes to a failure to read run.json. */
bool explain_unsigned_run(const struct run *run, struct error *err);

/* The run's settings as a config that lacks only a site's own keys. Those, in `own`, say how to
 * open and check the run. */
struct config *stored_run_config(const char *path, const struct config *own, struct error *err);

/* Finds its folder in a private_dir. */
bool stored_run_home(const struct run *run, const char *private_dir, struct private_folder *home,
                     struct error *err);

/* The config's model_name, unless only the library's workers, who bring their own, took part. */
const char *stored_run_model_name(const struct run *run);

/* NULL if it is absent, damaged or another run's. */
json_t *stored_run_record(const struct run *run, const char *name);

/* Gives the record back if it is this run's, and else releases it. */
json_t *stored_run_own(const struct run *run, json_t *record);

/* Fails unless it is whole, and of this run. Its data stay in the file. */
struct checkpoint *stored_run_load(const struct run *run, const char *name, struct error *err);

struct rounds {
    int64_t *items;
    size_t count;
};

/* The numbers in the names that match a pattern with one '#', in order. Free `items` either way. */
bool stored_run_list(const struct run *run, const char *pattern, struct rounds *rounds,
                     struct error *err);

/* The highest of them below `before`, or -1. */
bool stored_run_newest(const struct run *run, const char *pattern, int64_t before, int64_t *newest,
                       struct error *err);

/* The final metrics of sites that evaluate for themselves are not. */
static inline bool is_of_test_data(const json_t *metrics)
{
    return strcmp(json_text_at(metrics, "data"), "validation") != 0;
}
