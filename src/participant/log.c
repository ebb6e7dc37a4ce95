#include "participant/log.h"

#include <stdlib.h>
#include <time.h>

#include "run/names.h"

void log_to_user(void *context, struct event event)
{
    const struct log *log = context;
    event.speaker = log->speaker.text;
    log->user.handle(log->user.context, event);
}

static void append(struct log *log, struct storage *storage, const char *name, const char *line,
                   unsigned flags)
{
    struct error err;
    if (storage->type->append(storage, name, line, flags, &err))
        return;
    if (!log->has_failed)
        emit((struct event_sink){log_to_user, log}, EVENT_WARNING, "%s; going on without it",
             err.message);
    log->has_failed = true;
}

void log_quietly(struct log *log, const char *text)
{
    char line[4096] = "";
    struct tm local;
    if (!log->storage)
        return;
    if (localtime_r(&(time_t){time(NULL)}, &local))
        strftime(line, sizeof line, "%F %T ", &local);
    append_text(line, sizeof line - 1, "%s: %s", log->speaker.text, text);
    append_text(make_printable(line), sizeof line, "\n");
    struct storage paths = *user_paths();
    paths.is_secret = log->storage->is_secret;
    append(log, log->path ? &paths : log->storage, log->path ? log->path : LOG_FILE, line,
           PUT_UNSYNCED);
}

void log_event(void *log, struct event event)
{
    log_to_user(log, event);
    log_quietly(log, event.text);
}

static void append_json(struct log *log, struct storage *storage, const char *name,
                        const json_t *record, unsigned flags)
{
    struct error ignored;
    char *text = json_format(record, JSON_REAL_PRECISION(12), &ignored),
         *line = text ? format_text(&ignored, "%s\n", text) : NULL;
    if (line)
        append(log, storage, name, line, flags);
    free(text);
    free(line);
}

void log_append_json(struct log *log, const char *name, json_t *record, unsigned flags)
{
    append_json(log, log->storage, name, record, flags);
    if (!log->shared || log->shared == log->storage)
        return;
    json_object_del(record, "class_counts");
    append_json(log, log->shared, name, record, flags);
}
