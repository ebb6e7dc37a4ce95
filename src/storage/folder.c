/* A folder as storage, local or on NFS. A put is written under a temporary name, and then linked or
 * renamed into place. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "storage/storage.h"
#include "storage/watch.h"

#define STAGED_PREFIX "tmp."
#define LINK_SUFFIX ".link"

/* ESTALE means that a cached handle was out of date; looking the name up again is the cure. */
enum { STALE_RETRIES = 5 };

static bool check(int64_t result, const char *action, const struct storage *storage,
                  const char *name, struct error *err)
{
    if (result < 0)
        error_set(err, result == -ESTALE ? ERROR_STALE : ERROR_FAILED, (int)-result,
                  "cannot %s %s%s%s", action, storage->path, *storage->path && *name ? "/" : "",
                  name);
    return result >= 0;
}

static bool folder_connect(struct storage *storage, bool create, struct error *err)
{
    storage->connection = allocate(1, sizeof(struct watch), err);
    return storage->connection &&
           system_find_folder(storage->path, create, &storage->only_owners_remove, err);
}

static void folder_disconnect(struct storage *storage)
{
    if (storage->connection)
        watch_close(storage->connection);
    free(storage->connection);
}

static bool folder_make_folder(struct storage *storage, const char *folder, struct error *err)
{
    int result = storage->system->make_folder(storage, folder);
    return result == -EEXIST || check(result, "create", storage, folder, err);
}

static int open_file(struct storage *storage, const char *name, uint64_t *size)
{
    int handle = -ESTALE;
    for (int attempt = 0; attempt < STALE_RETRIES && handle == -ESTALE; attempt++)
        handle = storage->system->open(storage, name, size);
    return handle;
}

static bool exists(struct storage *storage, const char *name)
{
    int handle = open_file(storage, name, &(uint64_t){0});
    if (handle >= 0)
        storage->system->close(storage, handle);
    return handle != -ENOENT;
}

static bool folder_open(struct input *input, const char *name, struct error *err)
{
    input->handle = open_file(input->storage, name, &input->size);
    if (input->handle == -ELOOP || input->handle == -EISDIR || input->handle == -ENXIO)
        return fail_damaged(err, "%s: not a regular file", input->path);
    return check(input->handle, "open", input->storage, name, err);
}

static bool folder_get(const struct input *input, void *data, size_t size, uint64_t offset,
                       struct error *err)
{
    for (size_t done = 0; done < size;) {
        int64_t got = input->storage->system->read(input->storage, input->handle,
                                                   (char *)data + done, size - done, offset + done);
        if (got == 0)
            return fail_damaged(err, "%s: it shrank while being read", input->path);
        if (got < 0 && got != -EINTR)
            return check(got, "read", &(struct storage){.path = input->path}, "", err);
        done += got > 0 ? (size_t)got : 0;
    }
    return true;
}

static void folder_close(struct input *input)
{
    input->storage->system->close(input->storage, input->handle);
}

static bool folder_begin(struct output *output, struct error *err)
{
    struct storage *storage = output->storage;
    const uint64_t unique = storage->system->unique(storage);
    if (storage->is_private)
        snprintf(output->temporary, sizeof output->temporary, "%s.%016" PRIx64 ".tmp", output->name,
                 unique);
    else
        snprintf(output->temporary, sizeof output->temporary,
                 TEMPORARY_FOLDER "/%" PRId64 ".%s.%016" PRIx64, storage->owner,
                 base_name(output->name), unique);
    output->handle = storage->system->create(storage, output->temporary);
    /* Cleaners of scratch space remove empty folders. */
    if (output->handle == -ENOENT && !storage->is_private) {
        const int made = storage->system->make_folder(storage, TEMPORARY_FOLDER);
        output->handle = made == 0 || made == -EEXIST
                             ? storage->system->create(storage, output->temporary)
                             : made;
    }
    return check(output->handle, "write", storage, output->name, err);
}

static bool folder_put(struct output *output, const void *data, size_t size, uint64_t offset,
                       struct error *err)
{
    struct storage *storage = output->storage;
    for (size_t done = 0; done < size;) {
        int64_t put = storage->system->write(storage, output->handle, (const char *)data + done,
                                             size - done, offset + done);
        if (put <= 0 && put != -EINTR)
            return check(put < 0 ? put : -ENOSPC, "write", storage, output->name, err);
        done += put > 0 ? (size_t)put : 0;
    }
    return true;
}

static void folder_abort(struct output *output)
{
    struct storage *storage = output->storage;
    if (output->handle >= 0)
        storage->system->close(storage, output->handle);
    output->handle = -1;
    storage->system->unlink(storage, output->temporary);
}

/* On NFS a full disk is reported by whichever of these two comes first, and not by the other. */
static int seal(struct output *output, bool durable)
{
    struct storage *storage = output->storage;
    int synced = durable ? storage->system->sync(storage, output->handle) : 0;
    int closed = storage->system->close(storage, output->handle);
    output->handle = -1;
    return synced < 0 ? synced : closed;
}

/* Moves the file beside its target, where a link can be made. cancel_puts() looks there too. */
static int stage(struct output *output)
{
    struct storage *storage = output->storage;
    char staged[PATH_MAX];
    snprintf(staged, sizeof staged, "%.*s" STAGED_PREFIX "%s",
             (int)(base_name(output->name) - output->name), output->name,
             base_name(output->temporary));
    const int result = storage->system->rename(storage, output->temporary, staged);
    if (result < 0 && !exists(storage, staged))
        return result;
    memcpy(output->temporary, staged, sizeof staged);
    return 0;
}

/* Over NFS a link or a rename can report failure after succeeding, so we look at what is there. */
static int link_into_place(struct output *output)
{
    struct storage *storage = output->storage;
    int result = storage->links_within_folder ? stage(output) : 0;
    if (result == 0)
        result = storage->system->link(storage, output->temporary, output->name);
    return result == -EEXIST || (result < 0 && exists(storage, output->name)) ? 0 : result;
}

static int give_final_name(struct output *output, bool replace)
{
    struct storage *storage = output->storage;
    if (!replace && !storage->lacks_put_if_absent)
        return link_into_place(output);
    if (!replace && exists(storage, output->name))
        return 0;
    int result = storage->system->rename(storage, output->temporary, output->name);
    if (result == -EPERM && storage->only_owners_remove) {
        result = storage->system->overwrite(storage, output->temporary, output->name);
        folder_abort(output);
        return result;
    }
    bool moved = result < 0 && !exists(storage, output->temporary) && exists(storage, output->name);
    return moved ? 0 : result;
}

static bool folder_commit(struct output *output, unsigned flags, struct error *err)
{
    struct storage *storage = output->storage;
    const bool durable = !(flags & PUT_UNSYNCED);
    int result = seal(output, durable);
    if (result == 0)
        result = give_final_name(output, flags & PUT_REPLACE);
    if (result < 0 || !(flags & PUT_REPLACE))
        folder_abort(output);
    if (result == 0 && durable) {
        char folder[PATH_MAX];
        int length = (int)(base_name(output->name) - output->name);
        snprintf(folder, sizeof folder, "%.*s", length > 1 ? length - 1 : length, output->name);
        result = storage->system->sync_folder(storage, folder);
    }
    return check(result, "write", storage, output->name, err);
}

static int try_link(struct storage *storage, const char *from, const char *prefix)
{
    char name[PATH_MAX];
    snprintf(name, sizeof name, "%s%s" LINK_SUFFIX, prefix, base_name(from));
    const int result = storage->system->link(storage, from, name);
    const bool linked = result == 0 || exists(storage, name);
    storage->system->unlink(storage, name);
    return linked ? 0 : result;
}

static bool is_refusal(int result)
{
    return result == -EPERM || result == -EOPNOTSUPP || result == -ENOSYS || result == -EXDEV;
}

/* A checkpoint's header is written last, which mounted buckets cannot do. */
static bool try_writing(struct storage *storage, struct error *err)
{
    struct output probe = {storage, .name = PROBE_NAME};
    if (!folder_begin(&probe, err))
        return check(-err->code, "write in", storage, "", err);
    const bool written = folder_put(&probe, "b", 1, 1, err) && folder_put(&probe, "a", 1, 0, err);
    const int sealed = seal(&probe, false),
              across = try_link(storage, probe.temporary, STAGED_PREFIX);
    const int linked =
        is_refusal(across) ? try_link(storage, probe.temporary, TEMPORARY_FOLDER "/") : across;
    folder_abort(&probe);
    storage->lacks_put_if_absent = is_refusal(linked);
    storage->links_within_folder = across < 0 && linked == 0;
    return check(written ? sealed : -err->code, "write in", storage, "", err) &&
           (is_refusal(linked) || check(linked, "make a hard link in", storage, "", err));
}

static bool folder_probe(struct storage *storage, struct error *err)
{
    return probe_afresh(storage, try_writing, err);
}

static bool folder_list(struct storage *storage, const char *folder, entry_visitor *visit,
                        void *context, struct error *err)
{
    int result = -ESTALE;
    for (int attempt = 0; attempt < STALE_RETRIES && result == -ESTALE; attempt++)
        result = storage->system->list(storage, folder, visit, context);
    return check(result, "list", storage, folder, err);
}

struct cancellation {
    struct storage *storage;
    put_filter *chosen;
    const void *context;
    const char *folder, *prefix;
};

static void cancel_if_chosen(void *context, const char *entry)
{
    const struct cancellation *self = context;
    struct storage *storage = self->storage;
    if (!starts_with(entry, self->prefix) ||
        !is_chosen_put(entry + strlen(self->prefix), self->chosen, self->context))
        return;
    char path[PATH_MAX];
    /* A probe's link is at the top, which is too large to list for it. */
    snprintf(path, sizeof path, STAGED_PREFIX "%s" LINK_SUFFIX, entry);
    if (strstr(entry, "." PROBE_NAME "."))
        storage->system->unlink(storage, path);
    snprintf(path, sizeof path, "%s%s", self->folder, entry);
    storage->system->unlink(storage, path);
}

/* In the order in which a put moves, so that none slips through. */
static void folder_cancel_puts(struct storage *storage, put_filter *chosen, const void *context)
{
    struct error ignored;
    folder_list(storage, TEMPORARY_FOLDER, cancel_if_chosen,
                &(struct cancellation){storage, chosen, context, TEMPORARY_FOLDER "/", ""},
                &ignored);
    if (storage->links_within_folder)
        folder_list(storage, "", cancel_if_chosen,
                    &(struct cancellation){storage, chosen, context, "", STAGED_PREFIX}, &ignored);
}

static void folder_remove(struct storage *storage, const char *name)
{
    storage->system->unlink(storage, name);
}

static bool folder_move(struct storage *storage, const char *from, const char *to,
                        struct error *err)
{
    return check(storage->system->rename(storage, from, to), "move", storage, from, err);
}

static bool folder_sync(struct storage *storage, const char *folder, struct error *err)
{
    return check(storage->system->sync_folder(storage, folder), "sync", storage, folder, err);
}

static bool folder_append(struct storage *storage, const char *name, const char *text,
                          unsigned flags, struct error *err)
{
    (void)flags;
    return check(storage->system->append(storage, name, text), "write", storage, name, err);
}

static void folder_wait(struct storage *storage, const char *folder, const char *prefix,
                        int64_t timeout_ms)
{
    storage->system->wait(storage, folder, prefix, timeout_ms);
}

const struct storage_type folder_storage = {
    "",
    folder_connect,
    folder_disconnect,
    folder_probe,
    folder_make_folder,
    folder_open,
    folder_get,
    folder_close,
    folder_begin,
    folder_put,
    folder_commit,
    folder_abort,
    folder_cancel_puts,
    folder_list,
    folder_remove,
    folder_move,
    folder_sync,
    folder_append,
    folder_wait,
};
