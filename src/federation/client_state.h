/* What an id keeps to itself from round to round, such as its optimizer's state. */
#pragma once

#include "privacy/ledger.h"
#include "run/store.h"

/* The state that an id begins `round` from is the newest before the round that this gives. */
int64_t client_state_bound(const struct config *config, const json_t *incidents, int64_t id,
                           int64_t round);

/* The newest round before `before` whose state is saved, or -1. */
bool client_state_find(const struct run *run, int64_t id, int64_t before, int64_t *round,
                       struct error *err);

/* Loads that one, and sets `*round` likewise. The tensors that `into` has go there. If `rest` is
 * not NULL, it is given the others as a new checkpoint, or NULL if there is no state. */
bool client_state_load(const struct run *run, int64_t id, int64_t before, struct checkpoint *into,
                       struct checkpoint **rest, int64_t *round, struct error *err);

/* The id's last round that has gone into a model of a run with that config; or `known`, or an
 * earlier one, if there is none since. */
bool last_counted_round(const struct config *config, const struct checkpoint *model, int64_t id,
                        int64_t known, int64_t *round, struct error *err);

/* If the id has no state in private_dir, copies what it has left in the shared directory. */
bool client_state_bring_home(struct run *run, int64_t id, struct error *err);

/* Save it before submitting the round's update. `before` is what the round's loading was given;
 * `flags` may have PUT_UNSYNCED. */
bool client_state_save(struct run *run, int64_t id, int64_t before, struct checkpoint *state,
                       unsigned flags, struct error *err);

/* In the metadata of a state that a branch has from its parent run, which may have had other
 * tensors. */
#define INHERITED_KEY "inherited"

static inline struct file_name client_state_name(int64_t id, int64_t round)
{
    return file_name(STATE_FOLDER "/" CLIENT_STATE_PATTERN, id, round);
}

/* In its metadata, if it is charged for: how many of the id's updates in this run came before the
 * one that it goes with. */
#define EARLIER_UPDATES_KEY "earlier_updates"

/* A state is saved before its update is charged, so a crash can leave one whose steps the ledger
 * lacks. Removes those, and tells how many updates have been charged. */
bool client_state_drop_uncharged(const struct run *run, struct ledger ledger, int64_t id,
                                 int64_t *charged, struct error *err);

/* Removes those of the rounds before this one. */
void client_state_prune(const struct run *run, int64_t id, int64_t before);

/* Moves the data of the tensors that `into` has out of a loaded state, and leaves the rest there.
 * What an inherited state lacks stays as it is. */
bool client_state_take(struct checkpoint *state, const struct checkpoint *into, struct error *err);
