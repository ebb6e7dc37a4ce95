#include "federation/store.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "checkpoint/roles.h"

static bool quarantine(const struct run *run, const char *name, enum event_type type,
                       struct error *err)
{
    struct storage *storage = run->storage;
    const struct error cause = *err;
    /* If the directory has been given to another run, it is we who are foreign. */
    if (!run_confirm(run, err) || !storage->type->make_folder(storage, REJECTED_FOLDER, err))
        return false;
    char target[sizeof(struct file_name) + 32], text[sizeof cause.message + sizeof target];
    snprintf(target, sizeof target, REJECTED_FOLDER "/%s.%08" PRIx32, base_name(name),
             (uint32_t)storage_unique(storage));
    if (!storage->type->move(storage, name, target, err))
        return error_is_absence(err) ||
               fail_within(err, "%s; and it cannot be set aside", cause.message);
    snprintf(text, sizeof text, "%s; set aside as %s", cause.message, target);
    run->events.handle(run->events.context, (struct event){type, text, name});
    return true;
}

enum load_result store_handle_failure(const struct run *run, const char *name,
                                      enum event_type event, struct error *err)
{
    if (err->kind == ERROR_DAMAGED)
        return !run->is_read_only && quarantine(run, name, event, err) ? LOAD_ABSENT : LOAD_FAILED;
    if (err->kind == ERROR_STALE)
        return LOAD_STALE;
    return error_is_absence(err) ? LOAD_ABSENT : LOAD_FAILED;
}

static bool check_run(const struct run *run, const char *name, const char *found, struct error *err)
{
    return strcmp(found, run->name) == 0 ||
           fail_damaged(err, "%s/%s: belongs to another run", run->storage->path, name);
}

/* Close whether this succeeds or not. */
static bool open_file(const struct run *run, const char *name, struct stored *file,
                      struct error *err)
{
    file->checkpoint = NULL;
    file->checksums = NULL;
    return input_open(&file->input, run->storage, name, err) && stored_read_header(file, err) &&
           check_run(run, name, checkpoint_text(file->checkpoint, "run"), err) &&
           (*checkpoint_text(file->checkpoint, FORMAT_KEY) ||
            fail_damaged(err, "%s: has no checksum", file->input.path));
}

static bool check_fit(const struct run *run, struct stored *file, const struct checkpoint *layout,
                      struct error *err)
{
    struct error mismatch;
    if (checkpoint_check_layout(file->checkpoint, layout, &mismatch)) {
        roles_copy(file->checkpoint, layout);
        return true;
    }
    if (!stored_check(file, err))
        return false;
    /* The file is sound. Before we have accepted any model, the odd one out is us. */
    *err = mismatch;
    err->kind = run->round < 0 ? ERROR_USAGE : ERROR_DAMAGED;
    return fail_within(err, "%s holds a different model", file->input.path);
}

/* A wrong checksum is the cause to name, so it goes before any fault of the content. */
static bool check_content(struct stored *file, int64_t round, struct visitor visitor,
                          struct error *err)
{
    const struct checkpoint *content = file->checkpoint;
    struct error fault;
    const bool usable =
        (checkpoint_number(content, "round", NAN) == (double)round ||
         fail_damaged(&fault, "it was made in round '%s'", checkpoint_text(content, "round"))) &&
        (!visitor.visit || visitor.visit(visitor.context, content, &fault));
    if ((visitor.visit || !usable) && !stored_check(file, err))
        return false;
    if (!usable)
        *err = fault;
    return usable || fail_within(err, "%s", file->input.path);
}

enum load_result store_visit(const struct run *run, const char *name, int64_t round,
                             struct checkpoint *into, struct visitor visitor, struct error *err)
{
    struct stored file;
    const bool sound = open_file(run, name, &file, err) && check_fit(run, &file, into, err) &&
                       check_content(&file, round, visitor, err) &&
                       checkpoint_copy_metadata(into, file.checkpoint, err);
    if (sound)
        into->file_bytes = file.input.size;
    stored_close(&file);
    return sound ? LOAD_OK : store_handle_failure(run, name, EVENT_QUARANTINED, err);
}

static bool take_data(void *into, const struct checkpoint *file, struct error *err)
{
    return is_outline(into)
               ? checkpoint_check_finite(file, err)
               : checkpoint_copy(into, file, err) && checkpoint_check_finite(into, err);
}

enum load_result store_load(const struct run *run, const char *name, int64_t round,
                            struct checkpoint *into, struct error *err)
{
    return store_visit(run, name, round, into, (struct visitor){take_data, into}, err);
}

static enum load_result load_sidecar(const struct run *run, const char *name, int64_t round,
                                     struct checkpoint *into, struct error *err)
{
    return is_outline(into) ? store_visit(run, name, round, into, (struct visitor){0}, err)
                            : store_load(run, name, round, into, err);
}

enum load_result store_load_companion(const struct run *run, const char *name, int64_t round,
                                      struct checkpoint *into, struct error *err)
{
    const enum load_result result = load_sidecar(run, name, round, into, err);
    if (result != LOAD_ABSENT)
        return result;
    if (!folder_refresh(run->storage, STATE_FOLDER, err))
        return err->kind == ERROR_STALE ? LOAD_STALE : LOAD_FAILED;
    return load_sidecar(run, name, round, into, err);
}

enum load_result store_load_pair(const struct run *run, const char *name, int64_t round,
                                 struct checkpoint *into, struct checkpoint *sidecar,
                                 struct error *err)
{
    enum load_result result = store_load(run, name, round, into, err);
    if (result != LOAD_OK || sidecar->count == 0)
        return result;
    const struct file_name beside = sidecar_name(into, round);
    result = store_load_companion(run, beside.text, round, sidecar, err);
    if (result != LOAD_ABSENT)
        return result;
    error_set(err, ERROR_DAMAGED, 0, "%s/%s: useless without %s", run->storage->path, name,
              beside.text);
    return store_handle_failure(run, name, EVENT_ORPHANED, err);
}

enum load_result store_verify(const struct run *run, const char *name, struct checkpoint **header,
                              struct error *err)
{
    struct stored file;
    *header = open_file(run, name, &file, err) && stored_check(&file, err) ? checkpoint_create(err)
                                                                           : NULL;
    if (*header) {
        json_decref((*header)->metadata);
        (*header)->metadata = json_incref(file.checkpoint->metadata);
    }
    stored_close(&file);
    const enum load_result result =
        *header ? LOAD_OK : store_handle_failure(run, name, EVENT_QUARANTINED, err);
    /* In a sticky folder another user's file cannot be moved, but it can be written over. */
    return result == LOAD_FAILED && err->code == EPERM ? LOAD_ABSENT : result;
}

/* Always false. It was sound a moment ago, and whoever looks again finds out what became of it. */
static bool look_again(const struct run *run, const char *name, struct error *err)
{
    if (store_handle_failure(run, name, EVENT_QUARANTINED, err) != LOAD_FAILED)
        error_set(err, ERROR_STALE, 0, "%s/%s has changed while it was in use", run->storage->path,
                  name);
    return false;
}

const struct checkpoint *store_reopen(const struct run *run, struct file_name name,
                                      const char *checksum, const struct checkpoint *layout,
                                      struct reopened *file, struct error *err)
{
    struct stored *stored = &file->stored;
    file->name = name;
    if (open_file(run, name.text, stored, err) &&
        (strcmp(checkpoint_text(stored->checkpoint, CHECKSUM_KEY), checksum) == 0 ||
         (stored_check(stored, err) && fail_stale(err, "it has been replaced"))) &&
        check_fit(run, stored, layout, err))
        return stored->checkpoint;
    look_again(run, name.text, err);
    return NULL;
}

bool store_confirm(const struct run *run, struct reopened *file, struct error *err)
{
    struct error fault;
    if (stored_check(&file->stored, &fault))
        return true;
    *err = fault;
    return look_again(run, file->name.text, err);
}

enum load_result store_load_record(const struct run *run, const char *name, json_t **record,
                                   struct error *err)
{
    *record = file_read_json(run->storage, name, err);
    if (*record && check_run(run, name, json_text_at(*record, "run"), err))
        return LOAD_OK;
    json_decref(*record);
    *record = NULL;
    return store_handle_failure(run, name, EVENT_QUARANTINED, err);
}

bool store_header_has(const struct run *run, const char *name, const char *key, const char *value)
{
    struct error ignored;
    struct checkpoint *header = safetensors_peek(run->storage, name, &ignored);
    const bool has = header && strcmp(checkpoint_text(header, "run"), run->name) == 0 &&
                     strcmp(checkpoint_text(header, key), value) == 0;
    checkpoint_destroy(header);
    return has;
}

bool store_label(const struct run *run, struct checkpoint *checkpoint, struct error *err)
{
    return checkpoint_set_text(checkpoint, "run", run->name, err) &&
           checkpoint_set_number(checkpoint, "round", (double)run->round, err) &&
           checkpoint_set_text(checkpoint, "parent", run->parent, err) &&
           (!*run->parent_hash.text ||
            checkpoint_set_text(checkpoint, PARENT_HASH_KEY, run->parent_hash.text, err));
}

bool store_follows_parent(const struct run *run, const struct checkpoint *checkpoint)
{
    return strcmp(checkpoint_text(checkpoint, "parent"), run->parent) == 0 &&
           (!*run->parent_hash.text ||
            strcmp(checkpoint_text(checkpoint, PARENT_HASH_KEY), run->parent_hash.text) == 0);
}

bool store_publish(struct run *run, const char *name, struct checkpoint *checkpoint, unsigned flags,
                   struct error *err)
{
    return safetensors_publish(run->storage, name, checkpoint, flags, &run->bytes_written, err);
}

bool store_keep(struct run *run, const char *name, struct checkpoint *checkpoint, unsigned flags,
                struct error *err)
{
    uint64_t bytes = 0;
    const bool kept = safetensors_publish(run_at_home(run).storage, name, checkpoint,
                                          PUT_REPLACE | flags, &bytes, err);
    run->bytes_written += bytes;
    run->bytes_kept += bytes;
    return kept;
}

bool store_publish_companion(struct run *run, struct checkpoint *owner, const char *key,
                             struct checkpoint *sidecar, struct error *err)
{
    json_object_del(owner->metadata, key);
    if (!sidecar || sidecar->count == 0)
        return true;
    json_object_clear(sidecar->metadata);
    return store_label(run, sidecar, err) && safetensors_stamp(sidecar, err) &&
           checkpoint_set_text(owner, key, checkpoint_text(sidecar, CHECKSUM_KEY), err) &&
           store_publish(run, companion_name(owner, key, run->round).text, sidecar,
                         PUT_REPLACE | run_sync_flag(run), err);
}

bool store_publish_record(const struct run *run, const char *name, json_t *record, unsigned flags,
                          struct error *err)
{
    if (json_object_set_new(record, "run", json_string(run->name)) != 0)
        return fail_memory(err);
    return file_publish_json(run->storage, name, record, flags, err);
}

bool hash_tensors(const struct checkpoint *model, struct hex *hash, struct error *err)
{
    struct hasher hasher;
    struct bytes room = {0};
    bool read = true;
    hash_begin(&hasher, "fedavg tensors");
    for (size_t i = 0; read && i < model->count; i++) {
        const struct tensor *tensor = &model->tensors[i];
        hash_text(&hasher, tensor->name);
        hash_text(&hasher, tensor_describe(tensor).text);
        for (struct slice slice = {0}; read && slice_next(tensor, &slice);) {
            const void *data = tensor_view(tensor, slice, &room, err);
            read = data != NULL;
            hash_bytes(&hasher, data, read ? bytes_of(tensor, slice.count) : 0);
        }
    }
    free(room.data);
    *hash = hash_end(&hasher);
    return read;
}
