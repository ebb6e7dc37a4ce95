#include "storage/bucket/appender.h"

#include <stdlib.h>
#include <string.h>

#include "storage/bucket/s3.h"

/* After a write, a log rests for so many times as long as that took. */
enum { REST = 20 };

enum { MAX_HELD_BYTES = 1 << 24, MAX_TRIES = 20 };

struct log {
    char *name;
    struct bytes held;
    int64_t due_ms;
    size_t tried_at, tried_size; /* Where the last write put lines, if it got no reply. */
};

struct appender {
    struct storage *storage;
    struct log *logs;
    size_t count, capacity;
};

struct appender *appender_create(struct storage *storage, struct error *err)
{
    struct appender *self = allocate(1, sizeof *self, err);
    if (self)
        self->storage = storage;
    return self;
}

static void forget_tried(struct log *log)
{
    log->held.size -= log->tried_size;
    memmove(log->held.data, log->held.data + log->tried_size, log->held.size);
    log->tried_size = 0;
}

/* A record that stood twice would count twice. */
static bool has_arrived(const struct log *log, const struct bytes *content)
{
    return log->tried_size > 0 && content->size >= log->tried_at + log->tried_size &&
           memcmp(content->data + log->tried_at, log->held.data, log->tried_size) == 0;
}

static bool extend(struct storage *storage, struct log *log, struct http_reply *found,
                   struct error *err)
{
    const struct header unchanged = found->status == 200
                                        ? (struct header){"if-match", found->etag.text}
                                        : s3_condition(PUT_IF_ABSENT);
    /* An earlier try may yet arrive, so on the same content only the same lines are tried. */
    if (log->tried_size == 0 || log->tried_at != found->body.size)
        log->tried_size = log->held.size;
    log->tried_at = found->body.size;
    if (!bytes_append(&found->body, log->held.data, log->tried_size, err) ||
        !s3_tell(storage,
                 (struct s3_request){"PUT", log->name, NULL, unchanged, found->body.data,
                                     found->body.size, .is_hasty = true},
                 err))
        return false;
    forget_tried(log);
    return true;
}

/* Lines that a rival or an outage keeps out are held for the next time, which is no failure. */
static bool write_held(struct storage *storage, struct log *log, bool is_hasty, struct error *err)
{
    const int64_t start_ms = storage_now_ms(storage);
    struct http_reply found = {0};
    bool written =
        s3_send(storage, (struct s3_request){"GET", log->name, .is_hasty = is_hasty}, &found, err);
    if (written && has_arrived(log, &found.body))
        forget_tried(log);
    if (!written && err->code == ENOENT) {
        found.body.size = 0;
        written = true;
    }
    const bool may_retry = written || is_hasty; /* Else all patience is spent. */
    written = written && (log->held.size == 0 || extend(storage, log, &found, err));
    free(found.body.data);
    log->due_ms = start_ms + REST * (storage_now_ms(storage) - start_ms);
    return written ||
           (may_retry && (err->code == EAGAIN || err->code == EEXIST || err->code == ENOENT));
}

static bool write_if_due(struct storage *storage, struct log *log, struct error *err)
{
    return log->held.size == 0 || storage_now_ms(storage) < log->due_ms ||
           write_held(storage, log, true, err);
}

void appender_write_due(struct appender *self)
{
    struct error ignored;
    for (size_t i = 0; i < self->count; i++)
        write_if_due(self->storage, &self->logs[i], &ignored);
}

static struct log *log_named(struct appender *self, const char *name, struct error *err)
{
    for (size_t i = 0; i < self->count; i++)
        if (strcmp(self->logs[i].name, name) == 0)
            return &self->logs[i];
    struct log *logs = grow(self->logs, &self->capacity, self->count + 1, sizeof *logs, err);
    if (!logs)
        return NULL;
    self->logs = logs;
    logs[self->count] = (struct log){duplicate(name, err)};
    return logs[self->count].name ? &logs[self->count++] : NULL;
}

/* There can be many rivals: all workers end together, each with a last line for the common log. */
static bool write_now(struct storage *storage, struct log *log, struct error *err)
{
    for (uint64_t tries = 0; log->held.size > 0; tries++) {
        if (tries == MAX_TRIES)
            return fail(err, "cannot write %s/%s in %d tries", storage->path, log->name, MAX_TRIES);
        s3_sleep((int64_t)(storage_unique(storage) % (50 * tries + 1)));
        if (!write_held(storage, log, false, err))
            return false;
    }
    return true;
}

bool appender_add(struct appender *self, const char *name, const char *text, unsigned flags,
                  struct error *err)
{
    struct log *log = log_named(self, name, err);
    const bool is_held =
        log &&
        (log->held.size < MAX_HELD_BYTES ||
         fail(err, "cannot write %s/%s as fast as it grows", self->storage->path, name)) &&
        bytes_append(&log->held, text, strlen(text), err);
    return log && (flags & PUT_UNSYNCED ? write_if_due : write_now)(self->storage, log, err) &&
           is_held;
}

void appender_destroy(struct appender *self)
{
    struct error ignored;
    for (size_t i = 0; self && i < self->count; i++) {
        write_now(self->storage, &self->logs[i], &ignored);
        free(self->logs[i].name);
        free(self->logs[i].held.data);
    }
    if (self)
        free(self->logs);
    free(self);
}
