/* Sleeping until a name appears. inotify sees only this machine's writes, so it brings speed, and
 * the caller's polling brings correctness. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Starts as {0}. */
struct watch {
    bool started;
    int descriptor; /* Negative if the system has no inotify instance to spare. */
    int folder_watch;
    char folder[32];
};

/* Returns after `timeout_ms`, on a signal, or when a name with `prefix` may have appeared. */
void watch_wait(struct watch *watch, const char *root, const char *folder, const char *prefix,
                int64_t timeout_ms);
void watch_close(struct watch *watch);
