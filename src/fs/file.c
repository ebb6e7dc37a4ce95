#include "fs/file.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/json.h"
#include "base/text.h"

enum { MAX_JSON_BYTES = 1 << 28 };

/* ESTALE means that a cached handle was out of date; looking the name up again is the cure. */
enum { STALE_RETRIES = 5 };

static bool fail_on(const struct directory *directory, const char *name, const char *action,
                    int result, struct error *err)
{
    error_set(err, ERROR_FAILED, -result, "cannot %s %s%s%s", action, directory->path,
              *directory->path && *name ? "/" : "", name);
    return false;
}

bool input_open(struct input *input, struct directory *directory, const char *name,
                struct error *err)
{
    input->directory = directory;
    input->memory = NULL;
    input->handle = -ESTALE;
    snprintf(input->path, sizeof input->path, "%s%s%s", directory->path,
             *directory->path ? "/" : "", name);
    for (int attempt = 0; attempt < STALE_RETRIES && input->handle == -ESTALE; attempt++)
        input->handle = directory->calls->open(directory, name, &input->size);
    if (input->handle == -ELOOP || input->handle == -EISDIR || input->handle == -ENXIO)
        return fail_damaged(err, "%s: not a regular file", input->path);
    return input->handle >= 0 || fail_on(directory, name, "open", input->handle, err);
}

void input_from_memory(struct input *input, const char *name, const uint8_t *data, size_t size)
{
    *input = (struct input){.memory = data, .size = size};
    snprintf(input->path, sizeof input->path, "%s", name);
}

bool input_read(const struct input *input, void *data, size_t size, uint64_t offset,
                struct error *err)
{
    if (offset > input->size || size > input->size - offset)
        return fail_damaged(err, "%s: truncated (%" PRIu64 " of %zu bytes)", input->path,
                            input->size, size_sum(offset, size));
    if (!input->directory && size > 0)
        memcpy(data, input->memory + offset, size);
    for (size_t done = 0; input->directory && done < size;) {
        int64_t got = input->directory->calls->read(
            input->directory, input->handle, (char *)data + done, size - done, offset + done);
        if (got == 0)
            return fail_damaged(err, "%s: it shrank while being read", input->path);
        if (got < 0 && got != -EINTR)
            return fail_system(err, (int)-got, "cannot read %s", input->path);
        done += got > 0 ? (size_t)got : 0;
    }
    return true;
}

void input_close(struct input *input)
{
    if (input->directory)
        input->directory->calls->close(input->directory, input->handle);
    input->directory = NULL;
}

bool file_exists(struct directory *directory, const char *name)
{
    struct input input;
    struct error err;
    if (!input_open(&input, directory, name, &err))
        return err.code != ENOENT;
    input_close(&input);
    return true;
}

bool refuse_same_file(const char *input, const char *output, struct error *err)
{
    struct stat first, second;
    return stat(input, &first) != 0 || stat(output, &second) != 0 ||
           first.st_dev != second.st_dev || first.st_ino != second.st_ino ||
           fail_usage(err, "%s is an input too; write to another file", output);
}

static bool read_once(struct directory *directory, const char *name, size_t limit,
                      struct bytes *bytes, struct error *err)
{
    struct input input;
    if (!input_open(&input, directory, name, err))
        return false;
    bool read = (input.size <= limit ||
                 fail_damaged(err, "%s: larger than the limit of %zu bytes", input.path, limit)) &&
                bytes_reserve(bytes, input.size, err) &&
                input_read(&input, bytes->data, input.size, 0, err);
    bytes->size = read ? input.size : 0;
    input_close(&input);
    return read;
}

bool file_read(struct directory *directory, const char *name, size_t limit, struct bytes *bytes,
               struct error *err)
{
    for (int attempt = 1; !read_once(directory, name, limit, bytes, err); attempt++)
        if (err->code != ESTALE || attempt == STALE_RETRIES)
            return false;
    return true;
}

json_t *file_read_json(struct directory *directory, const char *name, struct error *err)
{
    struct bytes bytes = {0};
    json_t *json = NULL;
    if (file_read(directory, name, MAX_JSON_BYTES, &bytes, err)) {
        json = json_parse(bytes.data, bytes.size, err);
        if (!json_is_object(json)) {
            if (json)
                error_set(err, ERROR_DAMAGED, 0, "damaged (not an object)");
            error_prefix(err, "%s%s%s", directory->path, *directory->path ? "/" : "", name);
            json_decref(json);
            json = NULL;
        }
    }
    free(bytes.data);
    return json;
}

bool output_begin(struct output *output, struct directory *directory, const char *name,
                  struct error *err)
{
    output->directory = directory;
    output->size = 0;
    if (strlen(name) + 64 > sizeof output->name)
        return fail_on(directory, name, "write", -ENAMETOOLONG, err);
    snprintf(output->name, sizeof output->name, "%s", name);
    uint64_t unique = directory->calls->unique(directory);
    if (directory == user_paths())
        snprintf(output->temporary, sizeof output->temporary, "%s.%016" PRIx64 ".tmp", name,
                 unique);
    else
        snprintf(output->temporary, sizeof output->temporary,
                 TEMPORARY_FOLDER "/%" PRId64 ".%s.%016" PRIx64, directory->owner, base_name(name),
                 unique);
    output->handle = directory->calls->create(directory, output->temporary);
    return output->handle >= 0 || fail_on(directory, name, "write", output->handle, err);
}

bool output_write_at(struct output *output, const void *data, size_t size, uint64_t offset,
                     struct error *err)
{
    struct directory *directory = output->directory;
    for (size_t done = 0; done < size;) {
        int64_t put = directory->calls->write(directory, output->handle, (const char *)data + done,
                                              size - done, offset + done);
        if (put <= 0 && put != -EINTR)
            return fail_on(directory, output->name, "write", put < 0 ? (int)put : -ENOSPC, err);
        done += put > 0 ? (size_t)put : 0;
    }
    output->size = max_size(output->size, offset + size);
    return true;
}

bool output_write(struct output *output, const void *data, size_t size, struct error *err)
{
    return output_write_at(output, data, size, output->size, err);
}

void output_discard(struct output *output)
{
    struct directory *directory = output->directory;
    if (output->handle >= 0)
        directory->calls->close(directory, output->handle);
    output->handle = -1;
    directory->calls->unlink(directory, output->temporary);
}

/* On NFS a full disk is reported by whichever of these two comes first, and not by the other. */
static int seal(struct output *output, bool durable)
{
    struct directory *directory = output->directory;
    int synced = durable ? directory->calls->sync(directory, output->handle) : 0;
    int closed = directory->calls->close(directory, output->handle);
    output->handle = -1;
    return synced < 0 ? synced : closed;
}

/* Over NFS both calls can report failure after succeeding, so we look at what is there. */
static int give_final_name(const struct output *output, bool replace)
{
    struct directory *directory = output->directory;
    if (!replace && !directory->lacks_links) {
        int result = directory->calls->link(directory, output->temporary, output->name);
        return result == -EEXIST || (result < 0 && file_exists(directory, output->name)) ? 0
                                                                                         : result;
    }
    if (!replace && file_exists(directory, output->name))
        return 0;
    int result = directory->calls->rename(directory, output->temporary, output->name);
    bool moved = result < 0 && !file_exists(directory, output->temporary) &&
                 file_exists(directory, output->name);
    return moved ? 0 : result;
}

bool output_publish(struct output *output, unsigned flags, struct error *err)
{
    struct directory *directory = output->directory;
    const bool durable = !(flags & PUBLISH_UNSYNCED);
    int result = seal(output, durable);
    if (result == 0)
        result = give_final_name(output, flags & PUBLISH_REPLACE);
    if (result < 0 || !(flags & PUBLISH_REPLACE))
        output_discard(output);
    if (result == 0 && durable) {
        char folder[PATH_MAX];
        int length = (int)(base_name(output->name) - output->name);
        snprintf(folder, sizeof folder, "%.*s", length > 1 ? length - 1 : length, output->name);
        result = directory->calls->sync_folder(directory, folder);
    }
    return result == 0 || fail_on(directory, output->name, "write", result, err);
}

bool output_finish(struct output *output, bool written, unsigned flags, struct error *err)
{
    if (!written)
        output_discard(output);
    return written && output_publish(output, flags, err);
}

bool file_publish(struct directory *directory, const char *name, const void *data, size_t size,
                  unsigned flags, struct error *err)
{
    struct output output;
    return output_begin(&output, directory, name, err) &&
           output_finish(&output, output_write(&output, data, size, err), flags, err);
}

bool file_publish_json(struct directory *directory, const char *name, const json_t *json,
                       unsigned flags, struct error *err)
{
    char *text = json_dumps(json, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
    if (!text)
        return fail_memory(err);
    size_t length = strlen(text);
    text[length] = '\n';
    bool published = file_publish(directory, name, text, length + 1, flags, err);
    free(text);
    return published;
}

bool directory_probe(struct directory *directory, struct error *err)
{
    struct output probe;
    if (!output_begin(&probe, directory, "probe", err))
        return fail_on(directory, "", "write in", -err->code, err);
    char second[sizeof probe.temporary + 8];
    snprintf(second, sizeof second, "%s.link", probe.temporary);
    int sealed = seal(&probe, false);
    int linked = directory->calls->link(directory, probe.temporary, second);
    directory->lacks_links = linked == -EPERM || linked == -EOPNOTSUPP || linked == -ENOSYS;
    directory->calls->unlink(directory, second);
    output_discard(&probe);
    return sealed == 0 || fail_on(directory, "", "write in", sealed, err);
}

bool directory_list(struct directory *directory, const char *folder, entry_visitor *visit,
                    void *context, struct error *err)
{
    int result = -ESTALE;
    for (int attempt = 0; attempt < STALE_RETRIES && result == -ESTALE; attempt++)
        result = directory->calls->list(directory, folder, visit, context);
    return result == 0 || fail_on(directory, folder, "list", result, err);
}

bool directory_make_folder(struct directory *directory, const char *folder, struct error *err)
{
    int result = directory->calls->make_folder(directory, folder);
    return result == 0 || result == -EEXIST || fail_on(directory, folder, "create", result, err);
}
