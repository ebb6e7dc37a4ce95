/* Which rounds' client states our ids have saved. Nobody else writes those, so one listing serves
 * for all the ids, and for as long as the run goes on undisturbed. */
#pragma once

#include "base/memory.h"
#include "run/options.h"
#include "storage/storage.h"

struct state_index {
    struct id_range ids;
    struct bytes *rounds; /* For each id: int64_t, in no order. */
    bool is_known;        /* Else the next search lists. */
};

/* Release whether it succeeds or not. */
bool state_index_start(struct state_index *self, struct id_range ids, struct error *err);
void state_index_release(struct state_index *self);

/* The newest round before `before`, or -1. */
bool state_index_find(struct state_index *self, struct storage *storage, int64_t id, int64_t before,
                      int64_t *round, struct error *err);

/* These three accept NULL. */
void state_index_add(struct state_index *self, int64_t id, int64_t round);
void state_index_remove(struct state_index *self, int64_t id, int64_t round);
void state_index_forget(struct state_index *self);
