/* What the parts of the protocol share. */
#pragma once

#include <inttypes.h>

#include "aggregate/aggregator.h"
#include "base/text.h"
#include "checkpoint/safetensors.h"
#include "federation/federation.h"
#include "federation/names.h"

/* One listing of the directory, as it bears on the current round. */
struct survey {
    int64_t newest; /* The highest round that has a global model, or -1. */
    bool *delivered;
};

/* A round being combined. Updates are summed in id order, so that arrival cannot change the bits.
 */
struct combination {
    struct aggregator *models, *increments;
    struct checkpoint *increment;
    int64_t next_id, samples;
    json_t *contributors;
    json_t *notes; /* What the updates say about the model, which its parent may not. */
};

struct steps {
    int64_t attempt, sequence, oldest_kept;
    bool has_sent, spoiled; /* Spoiled: a message of this attempt was lost. */
    int64_t *latest;        /* The newest sequence number seen from each id. */
    struct bytes sums, incoming;
};

struct federation {
    struct directory *directory;
    struct federation_options options;
    size_t workers;
    char run[17];
    struct heartbeat *heartbeat;
    struct sighting *sightings;

    /* The head: the newest global model that we know of, which ended round `round - 1`. */
    int64_t round;
    struct checkpoint *model, *state;
    struct checkpoint *incoming, *incoming_state;
    bool *takes_part, *missing;
    struct contribution sent; /* Our latest update in this round. */

    struct survey survey;
    struct combination combination;
    struct steps steps;
    struct federation_totals totals;
};

static inline int64_t now_ms(const struct federation *federation)
{
    return federation->directory->calls->now_ms(federation->directory);
}

static inline void remove_file(const struct federation *federation, const char *name)
{
    /* What cannot be removed now is tried again after a later round. */
    (void)federation->directory->calls->unlink(federation->directory, name);
}

static inline const char *head_checksum(const struct federation *federation)
{
    return checkpoint_text(federation->model, CHECKSUM_KEY);
}

static inline bool is_own_id(const struct federation *federation, int64_t id)
{
    return id >= federation->options.first_id && id <= federation->options.last_id;
}

PRINTF_LIKE(2, 3) void notify(const struct federation *federation, const char *format, ...);

/* PUBLISH_UNSYNCED or 0, as the round needs. */
unsigned durability(const struct federation *federation, int64_t round);

/* run.c */
bool run_open(struct federation *federation, struct error *err);
bool run_confirm(struct federation *federation, struct error *err); /* Still the same run.json? */

/* heartbeat.c */
bool heartbeat_start(struct federation *federation, struct error *err);
void heartbeat_stop(struct federation *federation, const struct error *failure);
bool heartbeat_superseded(const struct federation *federation);

/* presence.c */
enum presence {
    PRESENCE_LIVE,
    PRESENCE_ABSENT, /* Not started or not restarted, but still within its time. */
    PRESENCE_GONE,
};

bool presence_start(struct federation *federation, struct error *err);
enum presence presence_of(struct federation *federation, int64_t id);
const char *presence_failure(const struct federation *federation, int64_t id); /* Or "". */

/* The lowest id that is not gone, passing over those marked `busy`, which may be NULL. */
int64_t presence_leader(struct federation *federation, const bool *busy);

/* wait.c */
struct wait {
    const char *folder, *prefix; /* What should wake us. */
    int64_t pause_ms, elapsed_ms;
    int64_t blocked_ms, quorate_ms, ready_ms; /* How long each has held; see wait_pause(). */
    bool blocked, quorate, ready;
    char text[512];
};

/* Decides whether to go on without those in federation->missing, when `present` have delivered. */
bool wait_is_over(struct federation *federation, struct wait *wait, size_t present);

/* Whether the leader has sat for too long on work that is ready. */
bool wait_leader_stalled(const struct federation *federation, struct wait *wait);

/* Says whom we are waiting for (federation->missing) to do `what`, and sleeps a little. */
bool wait_pause(struct federation *federation, struct wait *wait, const char *what,
                struct error *err);
bool wait_for_leader(struct federation *federation, struct wait *wait, int64_t leader,
                     const char *what, struct error *err);

/* store.c: reading and writing this run's checkpoints. */
enum finding {
    FOUND,
    FOUND_NOTHING, /* Not there, or at fault and now set aside. */
    FOUND_ERROR,
};

/* Turns a failed read of `name` into a finding, setting the file aside if it is at fault. */
enum finding store_judge(struct federation *federation, const char *name, struct error *err);

/* Loads a file that must be of this run and round, finite, and laid out as `into`. */
bool store_load(struct federation *federation, const char *name, int64_t round,
                struct checkpoint *into, struct error *err);
bool store_load_companion(struct federation *federation, const char *name,
                          const struct checkpoint *owner, int64_t round, struct checkpoint *into,
                          struct error *err);

/* Records the run, the current round and its parent. */
bool store_label(const struct federation *federation, struct checkpoint *checkpoint,
                 struct error *err);
bool store_publish(struct federation *federation, const char *name, struct checkpoint *checkpoint,
                   unsigned flags, struct error *err);

/* Publishes `companion`, unless it is empty, and points `owner` at it. */
bool store_publish_companion(struct federation *federation, struct checkpoint *owner,
                             struct checkpoint *companion, struct error *err);

/* head.c */
bool survey_directory(struct federation *federation, struct error *err);
struct file_name head_name(const struct federation *federation, int64_t round);

/* Whether the directory still holds the very model that we continue from. */
bool head_is_current(struct federation *federation);

/* Moves to the newest sound model in the directory, forward or back. */
bool head_reload(struct federation *federation, bool *moved, struct error *err);

/* Surveys, and reloads only if the newest model is not ours. */
bool head_follow(struct federation *federation, bool *moved, struct error *err);

/* combine.c */
bool combination_create(struct federation *federation, const struct checkpoint *increment,
                        struct error *err);
void combination_destroy(struct combination *combination);
void combination_reset(struct combination *combination);

/* Adds delivered updates to the sum: up to the first gap, or with `closing` all of them. */
bool combination_fold(struct federation *federation, bool closing, struct error *err);

/* Publishes the sum. Success only means that it is worth looking for the round's model now. */
bool combination_publish(struct federation *federation, struct error *err);

/* cleanup.c */
void clean_old_rounds(struct federation *federation);
void clean_own_temporaries(struct federation *federation);

/* steps.c */
bool steps_restarted(struct federation *federation, bool *restarted, struct error *err);
