/* run.json: which run a directory holds, and with what settings. */
#pragma once

#include <inttypes.h>

#include "base/event.h"
#include "federation/options.h"
#include "federation/round_schedule.h"
#include "federation/run_file.h"
#include "privacy/secret.h"

/* The run that this process has joined, and where it stands in it. */
struct run {
    struct storage *storage;
    struct event_sink events;
    char name[17];
    unsigned rules;
    json_t *branch; /* As branch_describe() gives it, or NULL. */
    struct round_schedule schedule;
    int64_t round;          /* In progress; -1 until a global model has been loaded. */
    char parent[9];         /* The checksum of that model. */
    struct hex parent_hash; /* Of its tensors, if the run has signatures or a ledger; else "". */
    uint64_t bytes_written;
    uint64_t bytes_kept;     /* Those of them that no other member needs. */
    uint64_t bytes_received; /* Of the updates and messages that others wrote. */
    int64_t kept_rounds;     /* UNSET for all. */
    bool is_frugal; /* The model is large, so updates and client state are kept for one round. */

    struct state_index *states; /* Of our ids; or NULL, and then each search lists. */

    struct storage *home;        /* For what no other member needs, if there is a private_dir. */
    const struct roster *roster; /* Or NULL. */
    int64_t planned_epochs; /* Under privacy: num_epochs as it first was, which fixes the noise. */
    bool is_read_only;      /* A bad file is an error, and stays where it is. */
};

/* The same run, with the files that stay at this site. */
static inline struct run run_at_home(const struct run *run)
{
    struct run at_home = *run;
    at_home.storage = run->home ? run->home : run->storage;
    return at_home;
}

/* Under any of these, a file names its parent by a hash too, since a checksum can be forged. */
enum { RULES_OF_PARENT_HASH = RULE_PRIVACY | RULE_MASKS | RULE_SIGNATURES };

static inline bool run_keeps_ledger(const struct run *run)
{
    return run->rules & (RULE_PRIVACY | RULE_MASKS);
}

/* Creates or checks run.json, and sets what that file gives. */
bool run_open(struct run *run, const struct federation_options *options, struct error *err);

/* Fails if the directory no longer holds this run. */
bool run_confirm(const struct run *run, struct error *err);

/* Raises the run's num_epochs. Call it once nothing can refuse this worker any more. */
bool run_extend(const struct run *run, int64_t epochs, struct error *err);

/* Whether another worker has raised it beyond ours, and so will not stop where we do. */
bool run_is_extended(const struct run *run);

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
    return run_keeps_ledger(run) || run_ends_epoch(run, run->round) ? 0 : PUT_UNSYNCED;
}
