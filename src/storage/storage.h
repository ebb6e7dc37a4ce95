/* Where a run's files live: one table, with a row for each kind of storage. */
#pragma once

#include <errno.h>
#include <limits.h>
#include <signal.h>

#include "base/event.h"
#include "storage/system.h"

/* One version of a file, being read; or bytes in memory that stand for one. */
struct input {
    struct storage *storage; /* NULL for memory. */
    int handle;
    const uint8_t *memory;
    uint64_t size;
    void *state, *layer; /* The type's own, and that of a layer over it. */
    bool owns_storage;   /* It was opened for this file alone. */
    char path[PATH_MAX]; /* For messages. */
};

/* A put in progress. Nobody sees any of it until it is committed, and until then its name may
 * change within its folder. */
struct output {
    struct storage *storage;
    int handle;
    uint64_t size;
    char name[PATH_MAX], temporary[PATH_MAX];
    void *state, *layer;
    bool owns_storage;
    bool is_fenced; /* Then it keeps its name. */
};

enum put_flags {
    PUT_IF_ABSENT = 0, /* The first writer wins, and a later one succeeds without effect. */
    PUT_REPLACE = 1,
    PUT_UNSYNCED = 2, /* Need not survive a power cut. */
};

/* Chooses among unfinished puts, by their owner and a text that starts with their base name. */
typedef bool put_filter(const void *context, int64_t owner, const char *name);

/* A name is "file" or "folder/file"; the folder "" is the top. A missing file is an error with the
 * code ENOENT, and one that changed under its reader is ERROR_STALE. The heartbeat's thread gets
 * and puts at the same time as the main one. */
struct storage_type {
    const char *prefix; /* Of the paths that it serves, such as "s3://". */
    bool (*connect)(struct storage *, bool create, struct error *);
    void (*disconnect)(struct storage *);

    /* Fails if it cannot be written, and finds out whether it lacks_put_if_absent. */
    bool (*probe)(struct storage *, struct error *);
    bool (*make_folder)(struct storage *, const char *folder, struct error *);

    /* Ranged get. `open` sets the size and the handle; `get` reads all of a range within it. */
    bool (*open)(struct input *, const char *name, struct error *);
    bool (*get)(const struct input *, void *data, size_t size, uint64_t offset, struct error *);
    void (*close)(struct input *);

    /* Put and put-if-absent. Ranges come in any order. A commit ends the put even if it fails. */
    bool (*begin)(struct output *, struct error *);
    bool (*put)(struct output *, const void *data, size_t size, uint64_t offset, struct error *);
    bool (*commit)(struct output *, unsigned flags, struct error *);
    void (*abort)(struct output *);

    /* Tidies away the chosen puts, anyone's. Those that are fenced then fail their commit, with the
     * code ENOENT, which stops a leader who has slept. */
    void (*cancel_puts)(struct storage *, put_filter *chosen, const void *context);

    /* Gives base names, perhaps twice. A file that it has given can be opened. */
    bool (*list)(struct storage *, const char *folder, entry_visitor *, void *, struct error *);
    void (*remove)(struct storage *, const char *name);
    bool (*move)(struct storage *, const char *from, const char *to, struct error *);

    /* Makes durable whatever others have put in the folder. */
    bool (*sync)(struct storage *, const char *folder, struct error *);

    /* For logs. With PUT_UNSYNCED a line may be held back, and lost with the process. */
    bool (*append)(struct storage *, const char *name, const char *text, unsigned flags,
                   struct error *);

    /* Sleeps, but may wake early when a name with this prefix appears in the folder. */
    void (*wait)(struct storage *, const char *folder, const char *prefix, int64_t timeout_ms);
};

struct storage {
    const struct storage_type *type;
    const struct system_calls *system;
    const char *path;
    void *connection;         /* The type's own. */
    int64_t owner;            /* Marks this process's puts. */
    bool is_private;          /* The user's own paths: links are followed, and there is no tmp/. */
    bool is_secret;           /* What is made there is for its owner alone. */
    bool links_within_folder; /* A folder whose links cannot lead out of tmp/. */
    bool only_owners_remove;  /* A sticky folder: each worker has to clean up after itself. */
    bool lacks_put_if_absent; /* Then racing puts have no single winner. */
    int slowness;             /* If not 0, beats and looks are so many times as far apart. */

    /* For a type that can be out of reach: how long to try, when to stop, and whom to tell. */
    int64_t patience_ms;
    const volatile sig_atomic_t *stop;
    struct event_sink events;

    struct cipher *cipher; /* That layer's own, if the files are encrypted. */
};

/* Set by a thread that must not emit events. */
extern _Thread_local bool storage_in_background;

extern const struct storage_type folder_storage, bucket_storage;
#define BUCKET_PREFIX "s3://"

/* Of unfinished puts, each as OWNER.NAME.UNIQUE. */
#define TEMPORARY_FOLDER "tmp"

/* Whether the filter chooses the put with that entry. */
bool is_chosen_put(const char *entry, put_filter *chosen, const void *context);

/* The NAME of a probe's files there. */
#define PROBE_NAME "probe"

/* Tidies away what killed probes have left: one owner's, or with -1 everyone's. */
void cancel_probes(struct storage *storage, int64_t owner);

/* For a type's `probe`: cancels our owner's earlier ones, and makes a new one. A living probe looks
 * like a dead one, so a try that is cancelled must fail with ENOENT, and is then repeated. */
bool probe_afresh(struct storage *storage, bool (*try_once)(struct storage *, struct error *),
                  struct error *err);

/* Whether it begins with a scheme, such as "s3://". */
bool is_url(const char *path);

/* Also one that has been mistyped. */
bool resembles_url(const char *path);

/* Storage that others write to as well, of the type that the path names. */
struct storage *storage_open(const char *path, bool create, struct error *err);
void storage_close(struct storage *storage);

/* Takes names as the user's own paths; input_open() and output_begin() take URLs too. Not to be
 * closed. */
struct storage *user_paths(void);

static inline bool error_is_absence(const struct error *err)
{
    return err->code == ENOENT || err->kind == ERROR_STALE;
}

static inline bool storage_list(struct storage *storage, const char *folder, entry_visitor *visit,
                                void *context, struct error *err)
{
    return storage->type->list(storage, folder, visit, context, err);
}

/* What cannot be removed stays, for a later clean-up. */
static inline void storage_remove(struct storage *storage, const char *name)
{
    storage->type->remove(storage, name);
}

static inline int64_t storage_pace(const struct storage *storage, int64_t interval_ms)
{
    return storage->slowness > 0 ? storage->slowness * interval_ms : interval_ms;
}

static inline int64_t storage_now_ms(struct storage *storage)
{
    return storage->system->now_ms(storage);
}

static inline uint64_t storage_unique(struct storage *storage)
{
    return storage->system->unique(storage);
}
