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
    struct storage *shared;  /* The run's, unless the site keeps its losses and timings. */
    bool has_failed;
};

/* An event_sink's handler. */
void log_event(void *log, struct event event);

/* One that keeps nothing. */
void log_to_user(void *context, struct event event);

/* To the common log alone. */
void log_quietly(struct log *log, const char *text);

/* The flags are those of the storage's append. It may take out what is not to leave the site. */
void log_append_json(struct log *log, const char *name, json_t *record, unsigned flags);
