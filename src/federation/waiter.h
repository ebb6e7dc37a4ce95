/* Waiting for others: never silent, and never endless. */
#pragma once

#include "federation/heartbeat.h"
#include "federation/membership.h"

struct waiter {
    const struct run *run;
    const struct federation_options *options;
    struct heartbeat *heartbeat;
    struct membership *membership;
    int64_t total_ms; /* Spent waiting. */
};

/* One wait, over many pauses. Set the first two members, and leave the rest zero. */
struct wait {
    const char *folder, *prefix; /* What should wake us. */
    int64_t pause_ms, elapsed_ms;
    struct quorum quorum;
    bool ready, was_ready; /* For the leader's work: now, and at the last look. */
    bool was_leading;
    int64_t listed_ms;                        /* What had elapsed by then. */
    int64_t blocked_ms, reached_ms, ready_ms; /* How long each has held. */
    int64_t leader_work;
    char text[512];
};

/* What a look at the inputs of a round, or of a masked sum, has come to. */
enum inputs {
    INPUTS_AWAITED,   /* We have paused. */
    INPUTS_LACK_OURS, /* One of our ids has to send again. */
    INPUTS_COMPLETE,
    INPUTS_FAILED,
};

static inline struct quorum_rule usual_quorum(const struct federation_options *options)
{
    return (struct quorum_rule){(size_t)config_min_workers(options->config),
                                options->round_timeout_ms};
}

/* Whether to go on without those who are still awaited. */
bool wait_may_end(const struct waiter *self, struct wait *wait, struct quorum_rule rule,
                  const enum worker_state *states);

/* Whether the leader has gone too long without progress on work that is ready. */
bool wait_leader_stalled(const struct waiter *self, struct wait *wait, int64_t leader);

/* Listing the directory and reading the heartbeats costs more the larger the run. So listings
 * are that much further apart, and between them a worker only looks for the next file by name. A
 * yes counts as one. */
bool wait_calls_for_listing(const struct waiter *self, struct wait *wait);

/* Sleeps a little, as though the workers' last states still held. */
bool wait_quietly(struct waiter *self, struct wait *wait, struct error *err);

/* Says who is awaited to do `what`, and sleeps a little. */
bool wait_pause(struct waiter *self, struct wait *wait, const enum worker_state *states,
                const char *what, struct error *err);
bool wait_for_leader(struct waiter *self, struct wait *wait, int64_t leader, const char *what,
                     struct error *err);

/* Work that one worker should do for all. Several may, so it must not matter who does. */
struct leader_task {
    const char *what;   /* Completes "waiting for worker 0 to ...". */
    const char *prefix; /* Of the file that it ends with. */
    bool (*check)(void *context, bool *done, struct error *err);
    bool (*perform)(void *context, struct error *err); /* NULL if we cannot. */
    void *context;
};

bool run_once(struct waiter *self, const struct leader_task *task, struct error *err);
