/* A participant whose trainer is the caller: joining and leaving. epochs.c has the loop between. */
#pragma once

#include "library/caller.h"
#include "participant/participant.h"
#include "participant/sampler.h"

struct fedavg_run {
    struct config *config;
    struct federation_options options;
    struct storage *storage;
    struct participant *participant;
    struct caller caller;
    bool has_failed;
    struct error failure, misfit;

    bool has_started; /* Where workers keep in step, not before they agree on an epoch's length. */
    bool has_finished;
    bool is_broken;            /* Starting failed, and cannot be tried again. */
    struct local_round *round; /* NULL from its delivery until the next. */
    int64_t epoch, samples;
    bool in_epoch, is_cut_short;

    /* Of the round. */
    bool round_is_new; /* No epoch of it has begun. */
    struct fedavg_step step;
    struct fedavg_tensor *offsets;
    double began, seconds_away; /* The latter went on the library's own work. */
    struct sampler sampler;     /* For turns.c. */
};

/* Loads the newest global model, once caller.steps_per_epoch is right. Errors go to run->failure.
 */
bool run_start(struct fedavg_run *run);

/* The same where workers keep in step, once all have said how many steps they have. */
bool run_agree(struct fedavg_run *run, size_t steps);

/* Waits for a round to train, or for the end of the run. */
bool run_take_round(struct fedavg_run *run);

/* Does what may only be done between the caller's epochs. */
bool run_settle(struct fedavg_run *run);

/* The messages may be NULL. */
bool run_deliver(struct fedavg_run *run, const struct checkpoint *messages);

/* Refuses the settings that need a word at each step. */
bool check_turns(const struct config *config, struct error *err);

/* Ends a public call. */
bool run_conclude(struct fedavg_run *run, bool succeeded, struct fedavg_error *error);

/* NULL if there is none. */
const char *setting_that_counts_steps(const struct config *config);

static inline size_t count_settings(const struct fedavg_options *options)
{
    size_t count = 0;
    while (options->settings && options->settings[count])
        count++;
    return count;
}

struct config *config_from_options(const struct fedavg_options *options, struct error *err);

static inline struct federation *federation_of(const struct fedavg_run *run)
{
    return participant_federation(run->participant);
}
