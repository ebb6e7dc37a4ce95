/* An S3 bucket as storage. A put is gathered in a local file, and then sent with a condition where
 * a folder would make a link. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "storage/bucket/appender.h"
#include "storage/bucket/race.h"
#include "storage/bucket/upload.h"

/* Most readers want only a header. The others go through the file, a window at a time. */
enum { HEAD_BYTES = 1 << 16, WINDOW_BYTES = 1 << 23 };

enum { PART_BYTES = 1 << 24, MAX_PARTS = 10000, UPLOAD_TRIES = 3 };

/* Requests cost money, so workers beat and look so many times as seldom as in a folder. */
enum { SLOWNESS = 4 };

static void note_any(void *found, const char *name)
{
    (void)name;
    *(bool *)found = true;
}

static bool exists(struct storage *storage, const char *name)
{
    struct error err;
    return s3_tell(storage, (struct s3_request){"GET", name, NULL, {"range", "bytes=0-0"}}, &err) ||
           err.code == ERANGE;
}

/* Some stores would hide all that is put below an object's name. */
static bool check_empty(struct storage *storage, bool create, struct error *err)
{
    const bool is_object = *((struct s3 *)storage->connection)->prefix && exists(storage, "");
    return (create && !is_object) || fail_system(err, is_object ? ENOTDIR : ENOENT,
                                                 "cannot open the directory %s", storage->path);
}

static bool bucket_connect(struct storage *storage, bool create, struct error *err)
{
    struct s3 *s3 = storage->connection = allocate(1, sizeof *s3, err);
    bool found = false;
    storage->slowness = SLOWNESS;
    if (!s3 || !s3_open(s3, storage->path, err))
        return fail_within(err, "%s", storage->path);
    return (s3->appender = appender_create(storage, err)) &&
           s3_list(storage, "", note_any, &found, err) &&
           (found || check_empty(storage, create, err));
}

static void bucket_disconnect(struct storage *storage)
{
    struct s3 *s3 = storage->connection;
    if (!s3)
        return;
    appender_destroy(s3->appender);
    s3_close(s3);
    free(s3);
}

/* A folder is only part of a name, and what has been put is durable. */
static bool nothing_to_do(struct storage *storage, const char *folder, struct error *err)
{
    (void)storage, (void)folder, (void)err;
    return true;
}

struct reading {
    char name[PATH_MAX];
    struct http_reply head, window;
    uint64_t window_at;
};

static struct name byte_range(uint64_t offset, size_t size)
{
    return name_of("bytes=%" PRIu64 "-%" PRIu64, offset, offset + size - 1);
}

static void bucket_close(struct input *input)
{
    struct reading *reading = input->state;
    free(reading->head.body.data);
    free(reading->window.body.data);
    free(reading);
}

static bool bucket_open(struct input *input, const char *name, struct error *err)
{
    struct reading *reading = input->state = allocate(1, sizeof *reading, err);
    const struct name range = byte_range(0, HEAD_BYTES);
    input->handle = -1;
    input->size = 0;
    if (!reading)
        return false;
    snprintf(reading->name, sizeof reading->name, "%s", name);
    if (s3_send(input->storage, (struct s3_request){"GET", name, NULL, {"range", range.text}},
                &reading->head, err)) {
        const char *total = strchr(reading->head.range.text, '/');
        input->size = total ? strtoull(total + 1, NULL, 10) : reading->head.body.size;
    } else if (err->code != ERANGE) { /* An empty file has no range. */
        bucket_close(input);
        return false;
    }
    return true;
}

static bool move_window(const struct input *input, uint64_t offset, struct error *err)
{
    struct reading *reading = input->state;
    struct http_reply *window = &reading->window;
    const size_t size = min_size(WINDOW_BYTES, input->size - offset);
    const struct name range = byte_range(offset, size);
    const bool sent = s3_send(
        input->storage, (struct s3_request){"GET", reading->name, NULL, {"range", range.text}},
        window, err);
    const bool is_replaced = sent ? strcmp(window->etag.text, reading->head.etag.text) != 0
                                  : err->code == ENOENT || err->code == ERANGE;
    reading->window_at = offset;
    if (sent && !is_replaced && window->status == 206 && window->body.size == size)
        return true;
    window->body.size = 0;
    if (is_replaced)
        return fail_stale(err, "%s has changed while it was being read", input->path);
    return sent &&
           fail(err, "cannot read %s: the store does not send the range asked for", input->path);
}

static bool bucket_get(const struct input *input, void *data, size_t size, uint64_t offset,
                       struct error *err)
{
    const struct reading *reading = input->state;
    for (uint64_t at = offset, length; at < offset + size; at += length) {
        const bool in_head = at < reading->head.body.size;
        const struct bytes *held = in_head ? &reading->head.body : &reading->window.body;
        if (!in_head && at - reading->window_at >= held->size && !move_window(input, at, err))
            return false;
        const size_t within = in_head ? at : at - reading->window_at;
        length = min_size(offset + size - at, held->size - within);
        memcpy((char *)data + (at - offset), held->data + within, length);
    }
    return true;
}

static const char *spool_folder(void)
{
    const char *folder = getenv("TMPDIR");
    return folder && *folder ? folder : "/tmp";
}

static bool fail_spool(const struct output *output, int code, struct error *err)
{
    error_set(err, ERROR_FAILED, code, "cannot gather %s/%s in %s, which TMPDIR can change",
              output->storage->path, output->name, spool_folder());
    err->code = EIO; /* ENOENT would say that the put has been cancelled. */
    return false;
}

static void bucket_abort(struct output *output)
{
    if (output->state)
        upload_end(output->state);
    free(output->state);
    if (output->handle >= 0)
        close(output->handle);
}

static bool bucket_begin(struct output *output, struct error *err)
{
    snprintf(output->temporary, sizeof output->temporary, "%s/fedavg-XXXXXX", spool_folder());
    output->handle = mkostemp(output->temporary, O_CLOEXEC);
    if (output->handle < 0)
        return fail_spool(output, errno, err);
    unlink(output->temporary);
    output->state = allocate(1, sizeof(struct upload), err);
    if (output->state &&
        (!output->is_fenced || upload_begin(output->state, output->storage, output->name, err)))
        return true;
    bucket_abort(output);
    return false;
}

static bool bucket_put(struct output *output, const void *data, size_t size, uint64_t offset,
                       struct error *err)
{
    for (size_t done = 0; done < size;) {
        const ssize_t put =
            pwrite(output->handle, (const char *)data + done, size - done, (off_t)(offset + done));
        if (put <= 0)
            return fail_spool(output, put < 0 ? errno : ENOSPC, err);
        done += (size_t)put;
    }
    return true;
}

static bool read_part(const struct output *output, uint64_t offset, struct bytes *part,
                      struct error *err)
{
    part->size =
        min_size(max_size(PART_BYTES, divide_up(output->size, MAX_PARTS)), output->size - offset);
    return bytes_reserve(part, part->size + 1, err) &&
           (pread(output->handle, part->data, part->size, (off_t)offset) == (ssize_t)part->size ||
            fail_spool(output, EIO, err));
}

static bool send_whole(struct output *output, unsigned flags, struct bytes *part, struct error *err)
{
    return read_part(output, 0, part, err) &&
           s3_tell(output->storage,
                   (struct s3_request){"PUT", output->name, NULL, s3_condition(flags), part->data,
                                       part->size},
                   err);
}

static bool send_parts(struct output *output, unsigned flags, struct bytes *part, struct error *err)
{
    for (uint64_t at = 0; at < output->size; at += part->size)
        if (!read_part(output, at, part, err) ||
            !upload_add(output->state, part->data, part->size, err))
            return false;
    return upload_complete(output->state, flags, err);
}

/* An upload that has vanished may be complete, so we look at what is there. */
static bool send_in_parts(struct output *output, unsigned flags, struct bytes *part,
                          struct error *err)
{
    for (int tries = 1;; tries++) {
        if (!output->is_fenced && !upload_begin(output->state, output->storage, output->name, err))
            return false;
        if (send_parts(output, flags, part, err) ||
            (err->code == ENOENT && !(flags & PUT_REPLACE) &&
             exists(output->storage, output->name)))
            return true;
        if (err->code != ENOENT || output->is_fenced || tries == UPLOAD_TRIES)
            return false;
        upload_end(output->state);
    }
}

static bool bucket_commit(struct output *output, unsigned flags, struct error *err)
{
    struct bytes part = {0};
    const bool sent = output->is_fenced || output->size > PART_BYTES
                          ? send_in_parts(output, flags, &part, err)
                          : send_whole(output, flags, &part, err);
    free(part.data);
    bucket_abort(output);
    return sent || err->code == EEXIST;
}

static void bucket_remove(struct storage *storage, const char *name)
{
    struct error ignored;
    s3_tell(storage, (struct s3_request){"DELETE", name}, &ignored);
}

static bool copy(const struct input *input, struct output *output, struct error *err)
{
    uint8_t piece[HEAD_BYTES];
    for (size_t size; output->size < input->size; output->size += size) {
        size = min_size(sizeof piece, input->size - output->size);
        if (!bucket_get(input, piece, size, output->size, err) ||
            !bucket_put(output, piece, size, output->size, err)) {
            bucket_abort(output);
            return false;
        }
    }
    return bucket_commit(output, PUT_REPLACE, err);
}

/* Through this machine, since a store's own copy has a limit. Only damaged files are moved. */
static bool bucket_move(struct storage *storage, const char *from, const char *to,
                        struct error *err)
{
    struct input input = {storage};
    struct output output = {storage};
    snprintf(input.path, sizeof input.path, "%s/%s", storage->path, from);
    snprintf(output.name, sizeof output.name, "%s", to);
    if (!bucket_open(&input, from, err))
        return false;
    const bool copied = bucket_begin(&output, err) && copy(&input, &output, err);
    bucket_close(&input);
    return copied && s3_tell(storage, (struct s3_request){"DELETE", from}, err);
}

static bool bucket_append(struct storage *storage, const char *name, const char *text,
                          unsigned flags, struct error *err)
{
    return appender_add(((struct s3 *)storage->connection)->appender, name, text, flags, err);
}

static void bucket_wait(struct storage *storage, const char *folder, const char *prefix,
                        int64_t timeout_ms)
{
    (void)folder, (void)prefix;
    appender_write_due(((struct s3 *)storage->connection)->appender);
    s3_sleep(timeout_ms);
}

const struct storage_type bucket_storage = {
    .prefix = BUCKET_PREFIX,
    .connect = bucket_connect,
    .disconnect = bucket_disconnect,
    .probe = race_creates,
    .make_folder = nothing_to_do,
    .open = bucket_open,
    .get = bucket_get,
    .close = bucket_close,
    .begin = bucket_begin,
    .put = bucket_put,
    .commit = bucket_commit,
    .abort = bucket_abort,
    .cancel_puts = uploads_cancel,
    .list = s3_list,
    .remove = bucket_remove,
    .move = bucket_move,
    .sync = nothing_to_do,
    .append = bucket_append,
    .wait = bucket_wait,
};
