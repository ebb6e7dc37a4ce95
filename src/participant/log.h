/* A participant's events on their way to the common log and the user, and its other appended files.
 * None of it is ever a reason to stop training. */
#pragma once

#include "base/event.h"
#include "base/json.h"
#include "base/text.h"
#include "storage/storage.h"

struct log {
    struct name speaker;
    struct event_sink user;
    const char *path;        /* The user's own, or NULL for the run's. */
    struct storage *storage; /* NULL until the run is joined: a refused worker leaves no trace. */
    bool has_failed;
};

/* An event_sink's handler. */
void log_event(void *log, struct event event);

/* One that keeps nothing. */
void log_to_user(void *context, struct event event);

/* To the common log alone. */
void log_quietly(struct log *log, const char *text);

/* The flags are those of the storage's append. */
void log_append_json(struct log *log, const char *name, const json_t *record, unsigned flags);
