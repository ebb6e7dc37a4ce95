/* Under async_buffer: the updates that were made from older models, and have not counted yet. Each
 * global model records, for each id, the round of its last update that has been dealt with. Only
 * later ones are in the backlog, so along a chain no update counts twice. */
#pragma once

#include "checkpoint/checkpoint.h"

#define DEALT_WITH_KEY "dealt_with"

/* In an entry of "contributors", unless it is 0: how many rounds old the update was. */
#define STALENESS_KEY "staleness"

struct late_update {
    int64_t id, round;
    bool is_usable; /* Not too old, and not known to be bad. */
};

/* Starts as {0}. */
struct backlog {
    json_t *dealt_with; /* As the current model has it. */
    struct late_update *items;
    size_t count, capacity;
    bool is_incomplete; /* Memory was short. */
};

void backlog_release(struct backlog *self);

/* Empties it, and takes up the record of a new global model. */
bool backlog_restart(struct backlog *self, const struct checkpoint *model, struct error *err);

/* A listing offers each older update, perhaps twice, and then sorts them by id and round. */
void backlog_offer(struct backlog *self, struct late_update update);
bool backlog_sort(struct backlog *self, struct error *err);

size_t backlog_count_usable(const struct backlog *self);

/* -1 if there is none. */
int64_t last_dealt_with(const json_t *dealt_with, int64_t id);

/* Records in the next model that the backlog, and the `delivered` of this round, are dealt with. */
bool backlog_settle(const struct backlog *self, const bool *delivered, size_t workers,
                    int64_t round, struct checkpoint *model, struct error *err);
