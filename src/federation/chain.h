/* Following the chain: everyone continues from the newest sound global model in the directory. */
#pragma once

#include "federation/backlog.h"
#include "federation/waiter.h"
#include "run/store.h"
#include "update/pipeline.h"

/* In a global model's metadata: why it is the last. */
#define STOPPED_KEY "stopped"

/* Makes it the last, if the budget of a site that went into it allows no more. */
bool stop_at_budget(struct checkpoint *model, int64_t round, struct error *err);

/* Fills in the first model's tensors and metadata. Without `fill`, another worker has to. */
struct initial_model {
    bool (*fill)(void *context, struct checkpoint *model, struct error *err);
    void *context;
    const struct checkpoint *room; /* If the chain has no room: the tensors to have filled. */
    bool (*inherit)(void *context,
                    struct error *err); /* For a branch: publishes its first model. */
    void *inherit_context;
    bool (*find_witness)(void *context, bool *found, struct error *err); /* If `fill` needs one. */
};

struct global_model {
    struct checkpoint *model;
    struct checkpoint *server_state; /* Its sidecar: zeros at first, and perhaps no tensors. */
    uint64_t change_bytes;           /* If it was made from its parent and a change; else 0. */
    bool lacks_state;                /* Until we lead, where only a leader needs it. */
    struct checkpoint *method_state; /* Of a user's method, or NULL. */
};

/* Where a chain keeps its models. */
enum keeping { IN_MEMORY, IN_SCRATCH, IN_THEIR_FILES };

struct chain {
    const struct federation_options *options;
    struct run *run;
    struct waiter *waiter;
    struct initial_model initial;
    const struct pipeline *pipeline;
    enum keeping keeping;
    struct global_model current; /* What run->round starts from. */
    struct global_model spare;   /* Overwritten by any call that may move; lent out between them. */
    struct checkpoint *change;   /* Under compression: from `current` to `spare`. Else NULL. */
    struct hex spare_hash;       /* Of the one that was loaded last. */
    size_t moves;                /* How often `current` has changed. */
    json_t *incidents;           /* As `current` records them. */
    char published[9];           /* The checksum of the last one that we made. */
    bool has_rolled_back;
    bool *sampled;         /* For this round. */
    struct id_range share; /* Those that fall to this process, if they are sampled. */

    /* The latest listing. */
    int64_t newest;  /* The highest round that has a global model, or -1. */
    int64_t reached; /* The highest whose global model is known to have existed, or -1. */
    bool *delivered;
    size_t listed_at_move;
    struct backlog backlog;
};

/* Loads the newest model, after publishing or waiting for the initial one if there is none. Set the
 * first six members before. Release whether it succeeds or not. */
bool chain_start(struct chain *self, struct error *err);
void chain_release(struct chain *self);

/* Whether a result of this round can only be that of workers who were given more epochs, and have
 * run ahead of us. After an early stop it is left over from before a rollback. */
static inline bool chain_is_behind(const struct chain *self, double round)
{
    return round >= (double)self->run->round && !*checkpoint_text(self->current.model, STOPPED_KEY);
}

/* What it takes to fetch the current model, for an id that did not make it. */
uint64_t chain_download_bytes(const struct chain *self, int64_t id);

/* Moves to the newest sound model in the directory, forward or back. */
bool chain_reload(struct chain *self, bool *moved, struct error *err);

/* Whether a worker may follow the chain by its names. Once a model has been lost, it lists
 * instead. */
bool chain_allows_probes(const struct chain *self);

enum probe_result {
    SEEN_NOTHING_NEW,
    SEEN_NEXT,    /* To the next model. */
    SEEN_UNCLEAR, /* Only a listing can tell. */
    SEEN_FAILURE,
};

/* Looks for the next model by name. */
enum probe_result chain_probe(struct chain *self, struct error *err);

/* Lists the directory, and reloads only if the newest model is not ours. */
bool chain_follow(struct chain *self, bool *moved, struct error *err);

/* Loads the current model's server state, if that has not been done. ERROR_STALE if it is gone. */
bool chain_fetch_state(struct chain *self, struct error *err);

/* Replaces the file `name` with the current model, under this metadata. */
bool chain_publish_copy(const struct chain *self, const char *name, json_t *metadata,
                        struct error *err);

/* Writes every tensor of an outline. */
struct producer {
    bool (*produce)(void *context, struct global_model result, struct error *err);
    void *context;
};

/* Tries to make `spare` the round's global model. Success only means that it is worth reloading. A
 * chain without room takes the data from the producer, on their way to the files. */
bool chain_append(struct chain *self, struct producer producer, struct error *err);
