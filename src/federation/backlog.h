/* Under async_buffer: the updates that were made from older models, and have not counted yet. Each
 * global model records, for each id, the round of its last update that has been dealt with. Only
 * later ones are in the backlog, so along a chain no update counts twice. */
#pragma once

#include "federation/quorum.h"
#include "run/run.h"

#define DEALT_WITH_KEY "dealt_with"

struct late_update {
    int64_t id, round;
    bool is_usable; /* Not too old, and not known to be bad. */
};

/* Starts as {run}. Without async_buffer it stays empty. */
struct backlog {
    const struct run *run;
    json_t *dealt_with; /* As the current model has it. */
    struct late_update *items;
    size_t count, capacity;
    bool is_incomplete; /* Memory was short. */
};

void backlog_release(struct backlog *self);

/* Empties it, and takes up the record of the run's new model. A low id may be a slow site, so it
 * prefers as the leader one that was in time for that model. */
bool backlog_restart(struct backlog *self, int64_t *leader, struct error *err);

/* A listing offers each older update, perhaps twice, and then sorts them by id and round. */
void backlog_offer(struct backlog *self, int64_t id, int64_t round);
bool backlog_sort(struct backlog *self, struct error *err);

/* Late updates count towards the buffer, and nobody is waited for once that is full. */
struct quorum_rule backlog_quorum(const struct backlog *self, int64_t round_timeout_ms);

/* -1 if there is none. */
int64_t last_dealt_with(const json_t *dealt_with, int64_t id);

/* Records in the next model that the backlog, and the `delivered` of this round, are dealt with. */
bool backlog_settle(const struct backlog *self, const bool *delivered, struct checkpoint *model,
                    struct error *err);
