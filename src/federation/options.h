/* What a config asks of the protocol. */
#pragma once

#include <signal.h>

#include "aggregate/strategy.h"
#include "base/host.h"
#include "config/scheme.h"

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
    struct process_identity identity;
    const char *cannot_initialize;     /* Why this worker cannot make the initial model, or NULL. */
    unsigned trainer_rules;            /* Those below that this worker's trainer calls for. */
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

/* What a run does otherwise than format 1. */
enum {
    /* Every run now follows these two. The audit of a stored run's rounds reads the first. */
    RULE_ROBUST_STATISTICS = 1,
    RULE_COUNTED_CONTROLS = 2,

    /* A correction that the config calls for. */
    RULE_POOLED_SCORES = 64,

    RULE_DECLARED_ROLES = 4, /* One that the model calls for. */

    /* Ways of working, which every worker must share. */
    RULE_OWN_AGGREGATION = 8,
    RULE_SITE_EVALUATION = 16,
    RULE_PLAIN_MESSAGES = 32,

    RULE_BRANCH = 128, /* Its chain begins with a model of another run. */
    RULE_SIGNATURES = 256,
    RULE_PRIVACY = 512,
    RULE_MASKS = 1024,
    RULE_COMPRESSION = 2048,
    RULE_ASYNCHRONOUS = 4096,
    RULE_PARTIAL_SUMS = 8192,
};

/* The corrections that make a difference under this config, and its means of privacy. */
unsigned rules_needed(const struct config *config);

struct strategy_options strategy_options_from(const struct config *config);

static inline bool weighs_equally(const struct config *config)
{
    return config->weighting == WEIGHTING_EQUAL || config->privacy == PRIVACY_CLIENT;
}

/* Of so many updates, with so many samples between them. */
static inline double sum_weight(const struct config *config, size_t updates, int64_t samples)
{
    return weighs_equally(config) ? (double)updates : (double)samples;
}

static inline double update_weight(const struct config *config, int64_t samples)
{
    return sum_weight(config, 1, samples);
}

/* Under privacy: client, how many shares of the noise hide an update from anyone. A masked sum has
 * at least the quorum's, but a member knows its own. */
static inline int64_t unknown_noise_shares(const struct config *config)
{
    return config->secure_aggregation ? config_quorum(config) - 1 : 1;
}

/* Marks the ids that client_fraction chooses for a round. */
void sample_clients(const struct config *config, int64_t round, bool *sampled);

bool is_sampled(const struct config *config, int64_t round, int64_t id);

/* Whether a round needs every update. Then it has one result, whoever combines it and whenever. */
static inline bool waits_for_all(const struct config *config)
{
    return !config_is_asynchronous(config) && config_quorum(config) == config_drawn_workers(config);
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
