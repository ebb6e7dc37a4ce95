/* Watching the other workers' heartbeats: who is there, and who leads. */
#pragma once

#include "federation/liveness.h"
#include "federation/quorum.h"
#include "run/run.h"

struct member {
    struct peer peer;
    bool shares_cores, cannot_initialize;
    int64_t pid, round;
    int64_t work;                 /* Changes while it makes progress with the leader's work. */
    double used_seconds, used_at; /* Its processor time, if it shares our cores, and when. */
    struct site_name name;        /* As it gives it. */
    char failure[256];            /* Why it left, or "". */
};

struct membership {
    const struct run *run;
    const struct federation_options *options;
    struct member *members;
    enum worker_state *states;
    int64_t preferred; /* As the leader. */
};

/* Release whether it succeeds or not. */
bool membership_start(struct membership *self, const struct run *run,
                      const struct federation_options *options, struct error *err);
void membership_release(struct membership *self);

/* By the roster, or else by what the site calls itself; or "". */
const char *membership_name(const struct membership *self, size_t id);

/* These give a state for each id, valid until the next call. A NULL `expected` stands for all ids,
 * and a NULL `delivered` for our own. */
const enum worker_state *worker_states(struct membership *self, const bool *expected,
                                       const bool *delivered);
const enum worker_state *worker_state_of_one(struct membership *self, int64_t awaited);

/* The preferred id, or else the lowest that is not gone. Given `states`, it is the lowest of those
 * who are not still awaited. */
int64_t membership_leader(struct membership *self, const enum worker_state *states);

/* False once every other id has said that it cannot make the initial model. */
bool membership_may_initialize(const struct membership *self);

/* The live processes of this run, ours included, that have worked on our cores since the last call;
 * up to `enough`. */
size_t membership_neighbours(struct membership *self, size_t enough);
