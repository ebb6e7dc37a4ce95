#include "checkpoint/any_format.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "checkpoint/pth.h"
#include "privacy/keyring.h"

static bool is_pth(const struct input *input)
{
    uint8_t start[9];
    struct error too_short;
    return input_read(input, start, sizeof start, 0, &too_short) && pth_recognises(start);
}

/* A safetensors file can start with a brace too, but as part of a length whose top byte is 0. A run
 * has no shards. */
static bool is_index(const struct input *input)
{
    char start[9] = "";
    struct error too_short;
    return input->storage == user_paths() && input_read(input, start, 8, 0, &too_short) &&
           strlen(start) == 8 && start[strspn(start, " \t\r\n")] == '{';
}

static struct checkpoint *read_whole(const struct input *input, struct error *err)
{
    return is_pth(input) ? pth_read(input, err) : safetensors_read(input, err);
}

/* Links are followed wherever they lead, since Hugging Face's cache is made of them. */
static struct checkpoint *read_shard(const char *index, const char *file, struct error *err)
{
    if (!*file || *file == '/' || strcmp(file, "..") == 0 || starts_with(file, "../") ||
        strstr(file, "/../")) {
        error_set(err, ERROR_DAMAGED, 0, "the shard '%s' is not a file in the index's folder",
                  file);
        return NULL;
    }
    char *path = format_text(err, "%.*s%s", (int)(base_name(index) - index), index, file);
    struct checkpoint *shard = NULL;
    struct input input;
    if (path && input_open(&input, user_paths(), path, err)) {
        shard = read_whole(&input, err);
        input_close(&input);
    } else if (err->code == ENOENT) {
        error_set(err, ERROR_DAMAGED, 0, "the shard %s is missing", path);
    }
    free(path);
    return shard;
}

/* Moves in all of the shard that holds the tensor `name`, and notes in `taken` what that was. */
static bool take_shard(struct checkpoint *whole, json_t *taken, const char *index,
                       const json_t *map, const char *name, struct error *err)
{
    const char *file = json_text_at(map, name);
    struct checkpoint *shard = read_shard(index, file, err);
    bool took = shard &&
                (checkpoint_find(shard, name) ||
                 fail_damaged(err, "the shard %s lacks the tensor %s", file, name)) &&
                (json_merge(whole->metadata, shard->metadata, KEEP_EXISTING) || fail_memory(err));
    for (size_t i = 0; took && i < shard->count; i++) {
        struct tensor *from = &shard->tensors[i], *to;
        took =
            (strcmp(json_text_at(map, from->name), file) == 0 ||
             fail_damaged(err, "the shard %s holds the tensor %s, which is not listed there", file,
                          from->name)) &&
            (json_object_set_new(taken, from->name, json_true()) == 0 || fail_memory(err)) &&
            (to = checkpoint_add(whole, "", from->name, from->dtype, from->rank, from->shape, err));
        if (took) {
            to->data = from->data;
            from->data = NULL;
        }
    }
    checkpoint_destroy(shard);
    return took;
}

/* The index's "weight_map" gives the file of each tensor. */
static struct checkpoint *read_shards(const struct input *input, struct error *err)
{
    if (input->size > MAX_HEADER_BYTES) {
        error_set(err, ERROR_DAMAGED, 0,
                  "%s: as an index of shards it is above the limit of %d MiB", input->path,
                  MAX_HEADER_BYTES >> 20);
        return NULL;
    }
    json_t *index = file_read_json(user_paths(), input->path, err);
    if (!index)
        return NULL;
    json_t *map = json_object_get(index, "weight_map"), *taken = json_object(), *unused;
    struct checkpoint *whole = checkpoint_create(err);
    bool read = whole &&
                (json_is_object(map) ||
                 fail_damaged(err, "not a safetensors file, nor an index with a weight_map")) &&
                (json_object_size(map) <= MAX_TENSORS ||
                 fail_damaged(err, "more than the limit of %d tensors", MAX_TENSORS));
    const char *name;
    json_object_foreach (map, name, unused)
        read = read && (json_object_get(taken, name) ||
                        take_shard(whole, taken, input->path, map, name, err));
    json_decref(taken);
    json_decref(index);
    if (read && checkpoint_sort(whole, err)) {
        json_object_del(whole->metadata, FORMAT_KEY); /* These two were of one shard. */
        json_object_del(whole->metadata, CHECKSUM_KEY);
        return whole;
    }
    error_prefix(err, "%s", input->path);
    checkpoint_destroy(whole);
    return NULL;
}

/* Other tools take a run's directory, so it is easily given in place of its model. */
static bool open_input(struct input *input, struct storage *storage, const char *name,
                       struct error *err)
{
    if (keyring_open_input(input, storage, name, err))
        return true;
    struct error ignored;
    struct storage *folder = storage == user_paths() ? storage_open(name, false, &ignored) : NULL;
    if (folder)
        error_append(err, "; name a checkpoint in it, such as model_final.safetensors");
    storage_close(folder);
    return false;
}

struct checkpoint *checkpoint_open_any(struct storage *storage, const char *name, struct error *err)
{
    struct input input;
    if (!open_input(&input, storage, name, err))
        return NULL;
    const bool is_sharded = is_index(&input);
    if (!is_sharded && !is_pth(&input))
        return checkpoint_open_input(&input, err);
    struct checkpoint *whole = is_sharded ? read_shards(&input, err) : pth_read(&input, err);
    input_close(&input);
    return whole;
}

struct checkpoint *checkpoint_open_verified(struct storage *storage, const char *name,
                                            struct error *err)
{
    struct checkpoint *file = checkpoint_open_any(storage, name, err);
    return checkpoint_keep_if(file, file && checkpoint_verify(file, err));
}

struct checkpoint *checkpoint_load(const char *path, struct error *err)
{
    struct input input;
    if (!open_input(&input, user_paths(), path, err))
        return NULL;
    struct checkpoint *checkpoint =
        is_index(&input) ? read_shards(&input, err) : read_whole(&input, err);
    input_close(&input);
    return checkpoint;
}

bool refuse_overwrite(const char *input, const char *output, struct error *err)
{
    struct input file;
    json_t *index = NULL, *shard;
    if (input_open(&file, user_paths(), input, err)) { /* If not, its reader will say why. */
        if (is_index(&file) && file.size <= MAX_HEADER_BYTES)
            index = file_read_json(user_paths(), input, err);
        input_close(&file);
    }
    bool safe = refuse_same_file(input, output, err);
    const char *name;
    json_t *map = json_object_get(index, "weight_map");
    json_object_foreach (map, name, shard) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%.*s%s", (int)(base_name(input) - input), input,
                 json_text_at(map, name));
        safe = safe && refuse_same_file(path, output, err);
    }
    json_decref(index);
    return safe;
}

bool names_pth_file(const char *path)
{
    return ends_with_ignoring_case(path, ".pth") || ends_with_ignoring_case(path, ".pt");
}

bool checkpoint_save(const char *path, struct checkpoint *checkpoint, struct error *err)
{
    if (!names_pth_file(path))
        return safetensors_publish(user_paths(), path, checkpoint, PUT_REPLACE, NULL, err);
    struct output output;
    return output_begin(&output, user_paths(), path, err) &&
           output_finish(&output, pth_write(&output, checkpoint, err), PUT_REPLACE, err);
}
