/* One link of the chain in memory, and how to come by it under compression. */
#pragma once

#include "federation/store.h"

/* In a chain that streams, both are outlines, and their data stay in the files. */
struct global_model {
    struct checkpoint *model;
    struct checkpoint *server_state; /* Its sidecar: zeros at first, and perhaps no tensors. */
    uint64_t change_bytes;           /* If it was made from its parent and a change; else 0. */
    bool lacks_state;                /* Under compression only a leader needs it. */
};

/* Makes the model of the round in progress from its parent, its file's header and its change. If
 * this fails, loading the whole file finds out what is amiss. */
bool global_model_follow(struct global_model *next, const struct run *run,
                         const struct checkpoint *parent, struct checkpoint *change);

/* For the model that the round in progress began from. ERROR_STALE if its state is not there. */
bool global_model_fetch_state(struct global_model *current, struct run *run, struct error *err);
