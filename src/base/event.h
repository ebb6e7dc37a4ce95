/* What a worker has to say. Programs go by the type; the text is for people, and may change. */
#pragma once

#include "base/terminal.h"

enum event_type {
    EVENT_DATA_FOUND,
    EVENT_TRAINING_STARTED,
    EVENT_RESUMED,
    EVENT_PRIVACY,
    EVENT_EPOCH_ENDED,
    EVENT_EVALUATED,
    EVENT_FROZEN,
    EVENT_STOPPED_EARLY,
    EVENT_ALREADY_FINISHED,
    EVENT_FINISHED,
    EVENT_WAITING,
    EVENT_BLOCKED, /* Waiting for a worker that is not running. */
    EVENT_AWAITING_LEASE,
    EVENT_QUARANTINED, /* A file was damaged, or of another run. */
    EVENT_ORPHANED,    /* A whole file was quarantined for lack of its parent or its sidecar. */
    EVENT_RESENT,
    EVENT_ROLLED_BACK,
    EVENT_ROUND_RESTARTED,
    EVENT_STATE_LOST,
    EVENT_LEFT_OUT,
    EVENT_OUTLIER,
    EVENT_WARNING,
    EVENT_STOPPED,
    EVENT_FAILED,
    EVENT_TYPES
};

struct event_traits {
    const char *name;
    enum tone tone;
    enum {
        NEWS,
        ROUTINE, /* Every worker says it, and a view of the run makes it needless. */
        PASSING, /* True only until the next event. */
    } kind;
};

extern const struct event_traits event_traits[EVENT_TYPES];

struct event {
    enum event_type type;
    const char *text;
    const char *file;    /* The one that it is about, or NULL. */
    const char *speaker; /* Such as "worker 3". */
};

struct event_sink {
    void (*handle)(void *context, struct event event);
    void *context;
};

PRINTF_LIKE(3, 4) void emit(struct event_sink sink, enum event_type type, const char *format, ...);

/* Two handlers that write to standard error: for people, and as a line of JSON. */
void event_print(void *unused, struct event event);
void event_print_json(void *unused, struct event event);
