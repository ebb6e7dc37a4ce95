#include "run/store.h"

#include <stdio.h>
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

static struct checkpoint *open_file(const struct run *run, const char *name, struct error *err)
{
    struct checkpoint *file = checkpoint_open(run->storage, name, err);
    const bool is_ours = file && check_run(run, name, checkpoint_text(file, "run"), err) &&
                         (*checkpoint_text(file, FORMAT_KEY) ||
                          fail_damaged(err, "%s: has no checksum", checkpoint_path(file)));
    return checkpoint_keep_if(file, is_ours);
}

enum load_result store_conclude(const struct run *run, const char *name,
                                const struct checkpoint *file, bool is_usable, struct error *err)
{
    const bool is_blamed = !is_usable && (err->kind == ERROR_DAMAGED || err->kind == ERROR_USAGE);
    if ((is_usable || is_blamed) && checkpoint_verify(file, err)) {
        if (is_usable)
            return LOAD_OK;
        if (!starts_with(err->message, checkpoint_path(file)))
            error_prefix(err, "%s", checkpoint_path(file));
    }
    return store_handle_failure(run, name, EVENT_QUARANTINED, err);
}

enum load_result store_open(const struct run *run, const char *name, int64_t round,
                            struct checkpoint **file, struct error *err)
{
    if (!(*file = open_file(run, name, err)))
        return store_handle_failure(run, name, EVENT_QUARANTINED, err);
    if (checkpoint_number(*file, "round", NAN) == (double)round)
        return LOAD_OK;
    error_set(err, ERROR_DAMAGED, 0, "it was made in round '%s'", checkpoint_text(*file, "round"));
    const enum load_result result = store_conclude(run, name, *file, false, err);
    *file = checkpoint_keep_if(*file, result == LOAD_OK);
    return result;
}

bool store_fits(const struct run *run, struct checkpoint *file, const struct checkpoint *layout,
                struct error *err)
{
    if (checkpoint_check_layout(file, layout, err)) {
        roles_copy(file, layout);
        return true;
    }
    /* Before we have accepted any model, the odd one out is us. */
    err->kind = run->round < 0 ? ERROR_USAGE : ERROR_DAMAGED;
    return fail_within(err, "%s holds a different model", checkpoint_path(file));
}

enum load_result store_load(const struct run *run, const char *name, int64_t round,
                            struct checkpoint *into, struct error *err)
{
    struct checkpoint *file;
    enum load_result result = store_open(run, name, round, &file, err);
    if (result != LOAD_OK)
        return result;
    const bool stays_open = is_outline(into),
               is_usable = store_fits(run, file, into, err) &&
                           (stays_open || checkpoint_copy(into, file, err)) &&
                           checkpoint_check_finite(stays_open ? file : into, err) &&
                           checkpoint_copy_metadata(into, file, err);
    result = store_conclude(run, name, file, is_usable, err);
    into->file_bytes = file->file_bytes;
    if (result == LOAD_OK && stays_open)
        checkpoint_move_backing(into, file);
    checkpoint_destroy(file);
    return result;
}

enum load_result store_load_sidecar(const struct run *run, const struct checkpoint *owner,
                                    const char *key, int64_t round, struct checkpoint *into,
                                    struct error *err)
{
    const struct file_name name = sidecar_name_by(owner, key, round);
    const enum load_result result = store_load(run, name.text, round, into, err);
    if (result != LOAD_ABSENT)
        return result;
    if (!folder_refresh(run->storage, STATE_FOLDER, err))
        return err->kind == ERROR_STALE ? LOAD_STALE : LOAD_FAILED;
    return store_load(run, name.text, round, into, err);
}

static enum load_result reject_owner(const struct run *run, const char *name,
                                     struct file_name sidecar, struct error *err)
{
    if (run->is_read_only)
        return LOAD_ABSENT;
    error_set(err, ERROR_DAMAGED, 0, "%s/%s: useless without %s", run->storage->path, name,
              sidecar.text);
    return store_handle_failure(run, name, EVENT_ORPHANED, err);
}

enum load_result store_require_sidecar(const struct run *run, const char *name,
                                       const struct checkpoint *owner, const char *key,
                                       int64_t round, struct checkpoint *into, struct error *err)
{
    const enum load_result result =
        into->count > 0 ? store_load_sidecar(run, owner, key, round, into, err) : LOAD_OK;
    return result == LOAD_ABSENT ? reject_owner(run, name, sidecar_name_by(owner, key, round), err)
                                 : result;
}

static enum load_result load_as_it_is(const struct run *run, const char *name, int64_t round,
                                      struct checkpoint **loaded, struct error *err)
{
    struct checkpoint *file;
    enum load_result result = store_open(run, name, round, &file, err);
    if (result != LOAD_OK)
        return result;
    *loaded = checkpoint_like(file, err);
    result = store_conclude(run, name, file, *loaded && checkpoint_copy(*loaded, file, err), err);
    *loaded = checkpoint_keep_if(*loaded, result == LOAD_OK);
    checkpoint_destroy(file);
    return result;
}

enum load_result store_load_method_state(const struct run *run, const char *name,
                                         const struct checkpoint *model, int64_t round,
                                         struct checkpoint **state, struct error *err)
{
    const int64_t named = round < 0 ? 0 : round;
    const struct file_name sidecar = sidecar_name_by(model, METHOD_STATE_KEY, named);
    *state = NULL;
    if (!*checkpoint_text(model, METHOD_STATE_KEY))
        return LOAD_OK;
    enum load_result result = load_as_it_is(run, sidecar.text, named, state, err);
    if (result == LOAD_ABSENT)
        result = folder_refresh(run->storage, STATE_FOLDER, err)
                     ? load_as_it_is(run, sidecar.text, named, state, err)
                 : err->kind == ERROR_STALE ? LOAD_STALE
                                            : LOAD_FAILED;
    return result == LOAD_ABSENT ? reject_owner(run, name, sidecar, err) : result;
}

enum load_result store_verify(const struct run *run, const char *name, struct checkpoint **file,
                              struct error *err)
{
    const enum load_result result = (*file = open_file(run, name, err))
                                        ? store_conclude(run, name, *file, true, err)
                                        : store_handle_failure(run, name, EVENT_QUARANTINED, err);
    *file = checkpoint_keep_if(*file, result == LOAD_OK);
    /* In a sticky folder another user's file cannot be moved, but it can be written over. */
    return result == LOAD_FAILED && err->code == EPERM ? LOAD_ABSENT : result;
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

bool store_label_round(const struct run *run, struct checkpoint *checkpoint, int64_t round,
                       struct error *err)
{
    return checkpoint_set_text(checkpoint, "run", run->name, err) &&
           checkpoint_set_number(checkpoint, "round", (double)round, err);
}

bool store_label(const struct run *run, struct checkpoint *checkpoint, struct error *err)
{
    return store_label_round(run, checkpoint, run->round, err) &&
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
    const bool kept = safetensors_publish(private_view(run).storage, name, checkpoint,
                                          PUT_REPLACE | flags, &bytes, err);
    run->bytes_written += bytes;
    run->bytes_kept += bytes;
    return kept;
}

bool store_publish_sidecar(struct run *run, struct checkpoint *owner, const char *key,
                           struct checkpoint *sidecar, struct error *err)
{
    json_object_del(owner->metadata, key);
    if (!sidecar || sidecar->count == 0)
        return true;
    json_object_clear(sidecar->metadata);
    return store_label(run, sidecar, err) && safetensors_stamp(sidecar, err) &&
           checkpoint_set_text(owner, key, checkpoint_text(sidecar, CHECKSUM_KEY), err) &&
           store_publish(run, sidecar_name_by(owner, key, run->round).text, sidecar,
                         PUT_REPLACE | run_sync_flag(run), err);
}

bool store_publish_record(const struct run *run, const char *name, json_t *record, unsigned flags,
                          struct error *err)
{
    if (json_object_set_new(record, "run", json_string(run->name)) != 0)
        return fail_memory(err);
    return file_publish_json(run->storage, name, record, flags, err);
}

bool store_publish_new(const struct run *run, const char *name, json_t *record, unsigned flags,
                       struct error *err)
{
    const bool published = store_publish_record(run, name, record, flags, err);
    json_decref(record);
    return published;
}

static bool hash_slice(void *hasher, const struct tensor *tensor, const void *data, size_t count,
                       struct error *err)
{
    (void)err;
    hash_bytes(hasher, data, bytes_of(tensor, count));
    return true;
}

bool hash_tensors(const struct checkpoint *model, struct hex *hash, struct error *err)
{
    struct hasher hasher;
    bool read = crypto_start(err);
    hash_begin(&hasher, "fedavg tensors");
    for (struct tensor *each = model->tensors; read && each < model->tensors + model->count;
         each++) {
        hash_text(&hasher, each->name);
        hash_text(&hasher, tensor_describe(each).text);
        read = checkpoint_scan(&(struct checkpoint){each, 1}, hash_slice, &hasher, err);
    }
    *hash = hash_end(&hasher);
    return read;
}

enum load_result store_hash_parent(const struct run *run, const struct checkpoint *model,
                                   struct hex *hash, struct error *err)
{
    if (!run_hashes_parents(run) || hash_tensors(model, hash, err))
        return LOAD_OK;
    return err->kind == ERROR_STALE ? LOAD_STALE : LOAD_FAILED;
}
