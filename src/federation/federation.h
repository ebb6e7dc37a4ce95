/* Agreeing on a chain of global models through a shared directory; see fedavg-protocol(7).
 * This code knows named tensors, and nothing of what they mean.
 *
 * A participant joins, starts, and then repeats: train from federation_model(), submit, await.
 * Whoever turns out to lead does the leader's work inside those calls. */
#pragma once

#include <signal.h>

#include "aggregate/strategy.h"
#include "base/host.h"
#include "checkpoint/checkpoint.h"
#include "federation/names.h"
#include "fs/directory.h"

enum { RUN_FORMAT = 1, MAX_WORKERS = 10000 };

/* In one update: more than any data set has, and so few that no sum of them loses a digit. */
#define MAX_SAMPLES 1e11

struct federation;

/* Each may be NULL. Without `initialize`, a worker waits for another to publish the first model. */
struct federation_hooks {
    void *context;
    bool (*initialize)(void *context, struct checkpoint *model, struct error *err);
    /* May add to the metadata and state of a global model that is about to be published. It must
     * give the same result whoever runs it. */
    bool (*annotate)(void *context, struct checkpoint *combined, struct checkpoint *state,
                     struct error *err);
    /* Clears the ids that sit a round out. */
    void (*draw)(void *context, int64_t round, bool *takes_part);
    /* False if the round's files need not survive a power cut. */
    bool (*is_durable)(void *context, int64_t round);
    void (*notice)(void *context, const char *text);
    void (*waiting)(void *context, const char *text); /* Called whenever the text changes. */
};

struct federation_options {
    int64_t first_id, last_id; /* This process serves these ids. */
    int64_t workers, min_workers, epochs;
    int64_t worker_timeout_ms, give_up_ms;
    int64_t round_timeout_ms, keep_rounds; /* Negative: no limit. */
    json_t *settings;                      /* What all must share. */
    json_t *defaults;                      /* For settings that an older run.json lacks. */
    struct strategy_options strategy;
    bool equal_weights;
    bool alone;   /* Nothing is combined: a worker continues from its own update. */
    bool stepped; /* Rounds contain federation_share() calls. */
    struct process_identity identity;
    bool caller_beats;                 /* No thread is started; call federation_beat() instead. */
    const volatile sig_atomic_t *stop; /* Ends any wait with ERROR_STOPPED. May be NULL. */
    struct federation_hooks hooks;
};

/* Creates or checks run.json, and claims the ids. The directory is borrowed. */
struct federation *federation_join(struct directory *directory,
                                   const struct federation_options *options, struct error *err);

/* Tells the others that this process has gone, and why if `failure` is not NULL. Accepts NULL. */
void federation_leave(struct federation *federation, const struct error *failure);

/* Publishes `mine` unless someone has published `name` before. Returns what is there. */
json_t *federation_agree(struct federation *federation, const char *name, const json_t *mine,
                         struct error *err);

/* Waits for each id to have agreed on its SITE_PATTERN file, under the rules of a round. Everyone
 * gets the same {"sites": [...]}, with null for those that were missing. */
json_t *federation_roll_call(struct federation *federation, struct error *err);

/* Layouts, without data. The last two may be NULL. */
struct federation_layout {
    const struct checkpoint *model;
    const struct checkpoint *state;     /* Travels with each global model; zeros at first. */
    const struct checkpoint *increment; /* With each update; state += their sum / workers. */
};

/* Loads the newest model, after publishing or waiting for the initial one if there is none. */
bool federation_start(struct federation *federation, struct federation_layout layout,
                      struct error *err);

/* Raises the run's num_epochs to ours. Call it once nothing can refuse this worker any more. */
bool federation_extend(struct federation *federation, struct error *err);

/* The round to train, and what it starts from. Borrowed until the next call that may wait. */
int64_t federation_round(const struct federation *federation);
const struct checkpoint *federation_model(const struct federation *federation);
const struct checkpoint *federation_state(const struct federation *federation);

/* Whether this id has to train the round. */
bool federation_wants_update(struct federation *federation, int64_t id);

struct contribution {
    int64_t id, samples;
    struct checkpoint *model, *increment; /* Borrowed until the round ends, to be sent again. */
};

/* Fails if it holds a NaN or an infinity. federation_submit() checks this too. */
bool federation_check_update(struct contribution update, struct error *err);

bool federation_submit(struct federation *federation, struct contribution update,
                       struct error *err);

/* Returns when there is work: a newer model, or (in the same round) an update to make again. */
bool federation_await(struct federation *federation, struct error *err);

/* Publishes the newest model as the final one, or waits for the leader to. */
bool federation_finish(struct federation *federation, struct error *err);
struct file_name federation_final_name(const struct federation *federation);

/* Work that one worker should do for all. Several may, so it must not matter who does. */
struct duty {
    const char *what;   /* Completes "waiting for worker 0 to ...". */
    const char *prefix; /* Of the file that it ends with. */
    bool (*check)(void *context, bool *done, struct error *err);
    bool (*perform)(void *context, struct error *err); /* NULL if we cannot. */
    void *context;
};

bool federation_see_done(struct federation *federation, const struct duty *duty, struct error *err);

/* Whether every lower id is gone. */
bool federation_leads(struct federation *federation);

/* Private state, such as an optimizer's. Save it before submitting the round's update. Loading
 * finds the newest from before the current round, and sets `*round` to it, or to -1. */
bool federation_save_private(struct federation *federation, int64_t id, struct checkpoint *state,
                             struct error *err);
bool federation_load_private(struct federation *federation, int64_t id, struct checkpoint *state,
                             int64_t *round, struct error *err);

/* The same for a caller that does not know the layout. Gives NULL if there is no state. */
bool federation_open_private(struct federation *federation, int64_t id, struct checkpoint **state,
                             struct error *err);

/* Exchanges inside a round. Nothing of them is durable: if a worker restarts, all the others are
 * interrupted, and the round begins again. */
bool federation_begin_steps(struct federation *federation, struct error *err);

/* Replaces `values` by their mean over the ids in `sources`. Every worker must make the same
 * sequence of calls, with the same counts. */
bool federation_share(struct federation *federation, const bool *sources, float *values,
                      size_t count, bool *interrupted, struct error *err);

/* Read a file of this run. One that is damaged or foreign is set aside, and counts as absent: the
 * result is then NULL. `federation_publish_record` adds the run's name to the JSON. */
bool federation_read_record(struct federation *federation, const char *name, json_t **record,
                            struct error *err);
bool federation_read_header(struct federation *federation, const char *name,
                            struct checkpoint **header, struct error *err);
bool federation_publish_record(struct federation *federation, const char *name, json_t *record,
                               struct error *err);

/* Fails if the user asked to stop, or another process has taken over our ids. */
bool federation_may_go_on(const struct federation *federation, struct error *err);

/* What the next heartbeats say. Takes over `progress`, which may be NULL. */
void federation_report(struct federation *federation, const char *phase, json_t *progress);

/* Writes the heartbeats once, and returns the milliseconds until the next are due. */
int64_t federation_beat(struct federation *federation);

/* The live processes of this run, ours included, that compete for our cores. */
size_t federation_neighbours(struct federation *federation);

struct federation_totals {
    uint64_t bytes_written;
    int64_t waiting_ms;
};

struct federation_totals federation_totals(const struct federation *federation);
