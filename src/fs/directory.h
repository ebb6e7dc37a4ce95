/* A directory and a clock behind one table, so that a simulation can stand in for both. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

struct directory;

typedef void entry_visitor(void *context, const char *name);

/* A name is "file" or "folder/file"; the folder "" is the directory itself. Calls return a
 * negative errno on failure. All but wait() may be made from several threads. */
struct directory_calls {
    int (*open)(struct directory *, const char *name, uint64_t *size); /* Gives a handle. */
    int (*create)(struct directory *, const char *name);               /* Fails if it exists. */
    int64_t (*read)(struct directory *, int handle, void *data, size_t size, uint64_t offset);
    int64_t (*write)(struct directory *, int handle, const void *data, size_t size,
                     uint64_t offset);
    int (*sync)(struct directory *, int handle);
    int (*close)(struct directory *, int handle);
    int (*link)(struct directory *, const char *from, const char *to);
    int (*rename)(struct directory *, const char *from, const char *to);
    int (*unlink)(struct directory *, const char *name);
    int (*make_folder)(struct directory *, const char *folder);
    int (*sync_folder)(struct directory *, const char *folder);
    /* Also drops what this machine has cached about the folder. */
    int (*list)(struct directory *, const char *folder, entry_visitor *visit, void *context);

    /* Sleeps, but may wake early when a name with this prefix appears in the folder. */
    void (*wait)(struct directory *, const char *folder, const char *prefix, int64_t timeout_ms);
    int64_t (*now_ms)(struct directory *);
    uint64_t (*unique)(struct directory *);
};

struct directory {
    const struct directory_calls *calls;
    const char *path; /* For messages. */
    int64_t owner;    /* Marks this process's temporary files. */
    bool lacks_links; /* Then publishing falls back on rename, and a race has no single winner. */
};

/* A directory that others write to as well: no link planted in it is followed. */
struct directory *directory_open(const char *path, bool create, struct error *err);
void directory_close(struct directory *directory);

/* Takes names as the user's own paths, links and all. Not to be closed. */
struct directory *user_paths(void);

/* Appends in one write under a lock. Never blocks for long; a line may be lost instead. Only for
 * real directories. Returns 0 or a negative errno. */
int directory_append(struct directory *directory, const char *name, const char *text);
