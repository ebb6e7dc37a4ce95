/* A run's directory, opened only to be read. */
#pragma once

#include <string.h>

#include "config/scheme.h"
#include "federation/names.h"
#include "privacy/private_dir.h"
#include "privacy/signer.h"

struct stored_run {
    struct storage *storage;
    json_t *file; /* Its run.json. */
    struct config *config;
    char name[17];
    unsigned rules;
    struct signer *signer; /* NULL unless its files are read under their signatures. */
};

/* Close whether it succeeds or not. */
bool stored_run_open(struct stored_run *run, const char *path, struct error *err);
void stored_run_close(struct stored_run *run);

/* From now on each of the run's files is read under its signature. Without a `roster`, the run's
 * own copy serves, if it claims to have one. */
bool stored_run_verify(struct stored_run *run, const char *roster, struct error *err);

/* Finds its folder in a private_dir. */
bool stored_run_home(const struct stored_run *run, const char *private_dir,
                     struct private_folder *home, struct error *err);

/* The config's model_name, unless only the library's workers, who bring their own, took part. */
const char *stored_run_model_name(const struct stored_run *run);

/* NULL if it is absent, damaged or another run's. */
json_t *stored_run_record(const struct stored_run *run, const char *name);

/* Gives the record back if it is this run's, and else releases it. */
json_t *stored_run_own(const struct stored_run *run, json_t *record);

/* Fails unless it is whole, and of this run. */
struct checkpoint *stored_run_load(const struct stored_run *run, const char *name,
                                   struct error *err);

/* The incidents that the global model of this round records; none if it cannot be read. */
json_t *stored_run_incidents(const struct stored_run *run, int64_t round, struct error *err);

struct rounds {
    int64_t *items;
    size_t count;
};

/* The numbers in the names that match a pattern with one '#', in order. Free `items` either way. */
bool stored_run_list(const struct stored_run *run, const char *pattern, struct rounds *rounds,
                     struct error *err);

/* In format 2, an epsilon of privacy: client held only against those outside the run. */
static inline bool stored_run_overstates_noise(const struct stored_run *run)
{
    return run->config->privacy == PRIVACY_CLIENT && config_quorum(run->config) > 1 &&
           json_integer_at(run->file, "format_version") < 3;
}

/* The final metrics of sites that evaluate for themselves are not. */
static inline bool is_of_test_data(const json_t *metrics)
{
    return strcmp(json_text_at(metrics, "data"), "validation") != 0;
}
