#include "storage/file.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/json.h"
#include "base/text.h"

enum { MAX_JSON_BYTES = 1 << 28 };

enum { STALE_RETRIES = 5 };

static bool names_own_storage(const struct storage *storage, const char *name)
{
    return storage == user_paths() && resembles_url(name) &&
           (starts_with(name, BUCKET_PREFIX) || access(name, F_OK) != 0);
}

static struct storage *open_folder_of(const char *url, struct error *err)
{
    const int length = (int)(base_name(url) - url) - 1;
    if (url[length - 1] == '/' || url[length - 1] == ':' || !*base_name(url)) {
        error_set(err, ERROR_USAGE, 0, "%s names no file", url);
        return NULL;
    }
    char *folder = format_text(err, "%.*s", length, url);
    struct storage *storage = folder ? storage_open(folder, true, err) : NULL;
    free(folder);
    return storage;
}

bool input_open(struct input *input, struct storage *storage, const char *name, struct error *err)
{
    input->memory = NULL;
    input->handle = -1;
    snprintf(input->path, sizeof input->path, "%s%s%s", storage->path, *storage->path ? "/" : "",
             name);
    input->owns_storage = names_own_storage(storage, name);
    input->storage = input->owns_storage ? open_folder_of(name, err) : storage;
    if (input->storage &&
        input->storage->type->open(input, input->owns_storage ? base_name(name) : name, err))
        return true;
    if (input->owns_storage)
        storage_close(input->storage);
    input->storage = NULL;
    return false;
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
    if (input->storage)
        return input->storage->type->get(input, data, size, offset, err);
    if (size > 0)
        memcpy(data, input->memory + offset, size);
    return true;
}

void input_close(struct input *input)
{
    if (input->storage)
        input->storage->type->close(input);
    if (input->owns_storage)
        storage_close(input->storage);
    input->storage = NULL;
}

bool file_exists(struct storage *storage, const char *name)
{
    struct input input;
    struct error err;
    if (!input_open(&input, storage, name, &err))
        return err.code != ENOENT;
    input_close(&input);
    return true;
}

bool refuse_same_file(const char *input, const char *output, struct error *err)
{
    struct stat first, second;
    const bool same = is_url(input)
                          ? spans_equal(without_trailing(span_of(input), "/"),
                                        without_trailing(span_of(output), "/"))
                          : stat(input, &first) == 0 && stat(output, &second) == 0 &&
                                first.st_dev == second.st_dev && first.st_ino == second.st_ino;
    return !same || fail_usage(err, "%s is an input too; write to another file", output);
}

bool path_is_within(const char *path, const char *folder)
{
    char part[PATH_MAX], inner[PATH_MAX], outer[PATH_MAX];
    snprintf(part, sizeof part, "%s%s", *path == '/' ? "" : "./", path);
    while (!realpath(part, inner)) {
        if (!strchr(part, '/'))
            return false;
        *strrchr(part, '/') = '\0';
    }
    return realpath(folder, outer) && starts_with(inner, outer) &&
           strchr("/", inner[strlen(outer)]);
}

static bool read_once(struct storage *storage, const char *name, size_t limit, struct bytes *bytes,
                      struct error *err)
{
    struct input input;
    if (!input_open(&input, storage, name, err))
        return false;
    bool read = (input.size <= limit ||
                 fail_damaged(err, "%s: larger than the limit of %zu bytes", input.path, limit)) &&
                bytes_reserve(bytes, input.size, err) &&
                input_read(&input, bytes->data, input.size, 0, err);
    bytes->size = read ? input.size : 0;
    input_close(&input);
    return read;
}

bool file_read(struct storage *storage, const char *name, size_t limit, struct bytes *bytes,
               struct error *err)
{
    for (int attempt = 1; !read_once(storage, name, limit, bytes, err); attempt++)
        if (err->kind != ERROR_STALE || attempt == STALE_RETRIES)
            return false;
    return true;
}

json_t *file_read_json(struct storage *storage, const char *name, struct error *err)
{
    struct bytes bytes = {0};
    json_t *json = NULL;
    if (file_read(storage, name, MAX_JSON_BYTES, &bytes, err)) {
        json = json_parse(bytes.data, bytes.size, err);
        if (!json_is_object(json)) {
            if (json)
                error_set(err, ERROR_DAMAGED, 0, "damaged (not an object)");
            error_prefix(err, "%s%s%s", storage->path, *storage->path ? "/" : "", name);
            json_decref(json);
            json = NULL;
        }
    }
    free(bytes.data);
    return json;
}

static void ignore_entry(void *context, const char *name)
{
    (void)context;
    (void)name;
}

bool folder_refresh(struct storage *storage, const char *folder, struct error *err)
{
    return storage_list(storage, folder, ignore_entry, NULL, err);
}

static void note_name(void *names, const char *name)
{
    json_object_set_new(names, name, json_true());
}

bool folder_names(struct storage *storage, const char *folder, json_t *names, struct error *err)
{
    return storage_list(storage, folder, note_name, names, err);
}

static bool begin(struct output *output, struct storage *storage, const char *name,
                  struct error *err)
{
    output->size = 0;
    if (strlen(name) + 64 > sizeof output->name)
        return fail_system(err, ENAMETOOLONG, "cannot write %s", name);
    output->owns_storage = names_own_storage(storage, name);
    output->storage = output->owns_storage ? open_folder_of(name, err) : storage;
    snprintf(output->name, sizeof output->name, "%s",
             output->owns_storage ? base_name(name) : name);
    if (output->storage && output->storage->type->begin(output, err))
        return true;
    if (output->owns_storage)
        storage_close(output->storage);
    return false;
}

bool output_begin(struct output *output, struct storage *storage, const char *name,
                  struct error *err)
{
    output->is_fenced = false;
    return begin(output, storage, name, err);
}

bool output_begin_fenced(struct output *output, struct storage *storage, const char *name,
                         struct error *err)
{
    output->is_fenced = true;
    return begin(output, storage, name, err);
}

bool output_write_at(struct output *output, const void *data, size_t size, uint64_t offset,
                     struct error *err)
{
    output->size = max_size(output->size, offset + size);
    return output->storage->type->put(output, data, size, offset, err);
}

bool output_write(struct output *output, const void *data, size_t size, struct error *err)
{
    return output_write_at(output, data, size, output->size, err);
}

bool output_finish(struct output *output, bool written, unsigned flags, struct error *err)
{
    if (written)
        written = output->storage->type->commit(output, flags, err);
    else
        output->storage->type->abort(output);
    if (output->owns_storage)
        storage_close(output->storage);
    return written;
}

bool file_publish(struct storage *storage, const char *name, const void *data, size_t size,
                  unsigned flags, struct error *err)
{
    struct output output;
    return output_begin(&output, storage, name, err) &&
           output_finish(&output, output_write(&output, data, size, err), flags, err);
}

bool file_publish_json(struct storage *storage, const char *name, const json_t *json,
                       unsigned flags, struct error *err)
{
    char *text = json_format(json, JSON_INDENT(2) | JSON_REAL_PRECISION(15), err);
    if (!text)
        return false;
    size_t length = strlen(text);
    text[length] = '\n';
    bool published = file_publish(storage, name, text, length + 1, flags, err);
    free(text);
    return published;
}
