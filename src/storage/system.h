/* The file system and the clock behind one table, so that a simulation can stand in for both. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

struct storage;

typedef void entry_visitor(void *context, const char *name);

/* Names start at the storage's path. Calls return a negative errno on failure. */
struct system_calls {
    int (*open)(struct storage *, const char *name, uint64_t *size); /* Gives a handle. */
    int (*create)(struct storage *, const char *name);               /* Fails if it exists. */
    int64_t (*read)(struct storage *, int handle, void *data, size_t size, uint64_t offset);
    int64_t (*write)(struct storage *, int handle, const void *data, size_t size, uint64_t offset);
    int (*sync)(struct storage *, int handle);
    int (*close)(struct storage *, int handle);
    int (*append)(struct storage *, const char *name, const char *text);
    int (*link)(struct storage *, const char *from, const char *to);
    int (*rename)(struct storage *, const char *from, const char *to);
    /* Copies into the existing file, which readers may meanwhile find torn. */
    int (*overwrite)(struct storage *, const char *from, const char *to);
    int (*unlink)(struct storage *, const char *name);
    int (*make_folder)(struct storage *, const char *folder);
    int (*sync_folder)(struct storage *, const char *folder);
    /* Also drops what this machine has cached about the folder. */
    int (*list)(struct storage *, const char *folder, entry_visitor *visit, void *context);
    void (*wait)(struct storage *, const char *folder, const char *prefix, int64_t timeout_ms);
    int64_t (*now_ms)(struct storage *);
    uint64_t (*unique)(struct storage *);
};

extern const struct system_calls real_system;

/* Like mkdir -p if `create`. Fails unless the path is then a folder that can be opened. */
bool system_find_folder(const char *path, bool create, bool *sticky, struct error *err);
