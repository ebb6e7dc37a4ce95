/* What a config asks of the protocol. */
#pragma once

#include <signal.h>

#include "base/host.h"
#include "config/scheme.h"
#include "run/names.h"

enum { MAX_WORKERS = 10000 };

/* Begins what stands for the name of a machine, in the heartbeats of a worker with a private_dir.
 */
#define PRIVATE_HOST "private-"

struct id_range {
    int64_t first, last;
    char origin[96]; /* Where they came from, for messages: "--id", or a variable's name. */
};

struct federation_options {
    const struct config *config;
    const struct scheme *scheme;
    struct id_range ids; /* Those that this process serves. */
    size_t workers;
    int64_t worker_timeout_ms, give_up_ms, round_timeout_ms; /* The last is negative for none. */
    json_t *settings;                                        /* What all must share. */
    char *private_dir;                                       /* Or NULL. */
    const uint64_t *sizes; /* In a simulation: of each id's data, and then of the test data. */
    struct process_identity identity;
    const char *cannot_initialize;     /* Why this worker cannot make the initial model, or NULL. */
    unsigned trainer_rules;            /* Those of run.h that this worker's trainer calls for. */
    bool caller_trains;                /* With code of its own, through the library. */
    bool caller_beats;                 /* No thread is started; call heartbeat_beat() instead. */
    const volatile sig_atomic_t *stop; /* Ends any wait with ERROR_STOPPED. May be NULL. */
};

/* The config's, or the default for a site with its own data, or NULL. Release with free(). */
bool private_dir_of(const struct config *config, bool has_own_data, char **path, struct error *err);

/* Borrows the config. Release whether it succeeds or not. */
bool federation_options_from(struct federation_options *options, const struct config *config,
                             struct id_range ids, bool caller_trains,
                             const volatile sig_atomic_t *stop, struct error *err);
void federation_options_release(struct federation_options *options);

struct strategy_options strategy_options_from(const struct config *config);

/* The records of a run's data: one for each site, or one for all. */
static inline int64_t data_record_count(const struct config *config)
{
    return config->partition == PARTITION_OWN ? config->num_partitions : 1;
}

static inline struct file_name data_record_name(const struct config *config, int64_t id)
{
    return config->partition == PARTITION_OWN ? site_name(id) : file_name_in("", DATA_FILE);
}

/* The record that says how long an epoch is. */
static inline const char *epoch_record_name(const struct config *config)
{
    return config->partition == PARTITION_OWN ? RENDEZVOUS_FILE : DATA_FILE;
}

static inline bool is_own_id(const struct federation_options *options, int64_t id)
{
    return id >= options->ids.first && id <= options->ids.last;
}

static inline size_t own_id_count(const struct federation_options *options)
{
    return (size_t)(options->ids.last - options->ids.first + 1);
}

/* Whose chain of models this process follows: an id's own, or -1 for everyone's. */
static inline int64_t chain_owner(const struct federation_options *options)
{
    return options->scheme->aggregates ? -1 : options->ids.first;
}
