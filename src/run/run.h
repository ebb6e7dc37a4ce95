/* A run: which one a directory holds, with what settings, and where a reader stands in it. */
#pragma once

#include <inttypes.h>
#include <stdio.h>

#include "base/event.h"
#include "checkpoint/checksum.h"
#include "privacy/signer.h"
#include "run/names.h"
#include "run/options.h"
#include "run/round_schedule.h"

/* What run.json records besides the settings. */
enum {
    RULE_ROBUST_STATISTICS = 1, /* For the audit of rounds that have no TRIMMED_KEY. */
    RULE_POOLED_SCORES = 2,     /* Format 1 scored on the leader's data alone. */
    RULE_DECLARED_ROLES = 4,    /* The model's roles are not those that its names give. */

    /* Ways of working, which every worker must share. */
    RULE_OWN_AGGREGATION = 8,
    RULE_SITE_EVALUATION = 16,
    RULE_PLAIN_MESSAGES = 32,
    RULE_SIGNATURES = 64,
    RULE_OWN_SELECTION = 128,
    RULE_SIMULATION = 256,
};

static inline unsigned rules_needed(const struct config *config)
{
    const bool pools = config->partition == PARTITION_OWN && scheme_of(config)->aggregates;
    return (pools ? RULE_POOLED_SCORES : 0) | (config->roster ? RULE_SIGNATURES : 0) |
           (config->has_own_rule || config->method.aggregates ? RULE_OWN_AGGREGATION : 0) |
           (config->method.selects ? RULE_OWN_SELECTION : 0) |
           (config->is_simulation ? RULE_SIMULATION : 0);
}

/* One that a process has joined, or has opened only to read. */
struct run {
    struct storage *storage;
    const struct config *config;
    struct event_sink events;
    int64_t owner; /* Whose chain of models it is: an id's own, or -1 for everyone's. */

    /* From run.json. */
    json_t *file;
    char name[17];
    unsigned rules;
    json_t *branch;         /* As branch_describe() gives it, or NULL. */
    int64_t planned_epochs; /* Under privacy: num_epochs as it first was, which fixes the noise. */

    struct round_schedule schedule;
    int64_t round;                  /* In progress; -1 until a global model has been loaded. */
    const struct checkpoint *model; /* That it began from. */
    char parent[9];                 /* That model's checksum. */
    struct hex parent_hash; /* Of its tensors, if the run has signatures or a ledger; else "". */
    const char *purpose;    /* Of a sum that is no round, or NULL. */

    uint64_t bytes_written;
    uint64_t bytes_kept;     /* Those of them that no other member needs. */
    uint64_t bytes_received; /* Of the updates and messages that others wrote. */
    int64_t kept_rounds;     /* UNSET for all. */
    bool is_frugal; /* The model is large, so updates and client state are kept for one round. */

    struct state_index *states; /* Of our ids; or NULL, and then each search lists. */

    struct storage *home;  /* For what no other member needs, if there is a private_dir. */
    struct signer *signer; /* NULL unless its files are read under their signatures. */
    bool is_read_only;     /* A bad file is an error, and stays where it is. */
};

/* The same run, with the files that stay at this site. */
static inline struct run private_view(const struct run *run)
{
    struct run at_home = *run;
    at_home.storage = run->home ? run->home : run->storage;
    return at_home;
}

/* Under any of these, a file names its parent by a hash too, since a checksum can be forged. */
static inline bool run_hashes_parents(const struct run *run)
{
    return config_keeps_ledger(run->config) || run->rules & RULE_SIGNATURES;
}

/* The model is borrowed. */
static inline void run_begin_round(struct run *run, int64_t round, const struct checkpoint *model,
                                   struct hex hash)
{
    run->round = round;
    run->model = model;
    run->parent_hash = hash;
    snprintf(run->parent, sizeof run->parent, "%s", checkpoint_text(model, CHECKSUM_KEY));
}

static inline struct file_name run_model_name(const struct run *run, int64_t round)
{
    return global_model_name(run->owner, round);
}

/* Of the round in progress, such as "epoch 3/10". */
static inline struct name run_describe(const struct run *run)
{
    return run->purpose ? name_of("%s", run->purpose)
                        : schedule_describe(&run->schedule, run->round);
}

/* The round that the first model of a branch stands for, or -1. */
static inline int64_t run_branch_round(const struct run *run)
{
    struct round_schedule before = run->schedule;
    before.epochs = (size_t)json_integer_at(run->branch, "epoch");
    return (int64_t)schedule_rounds(&before) - 1;
}

/* Only the files of such a round need survive a power cut. */
static inline bool run_ends_epoch(const struct run *run, int64_t round)
{
    return round < 0 || schedule_epoch_ended(&run->schedule, (size_t)round) > 0;
}

/* For the files of the round in progress. What a ledger has counted cannot be made again. */
static inline unsigned run_sync_flag(const struct run *run)
{
    return config_keeps_ledger(run->config) || run_ends_epoch(run, run->round) ? 0 : PUT_UNSYNCED;
}
