#include "federation/store.h"

#include <stdio.h>
#include <string.h>

#include "base/text.h"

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
        return quarantine(run, name, event, err) ? LOAD_ABSENT : LOAD_FAILED;
    if (err->kind == ERROR_STALE)
        return LOAD_STALE;
    return error_is_absence(err) ? LOAD_ABSENT : LOAD_FAILED;
}

static bool check_run(const struct run *run, const char *name, const char *found, struct error *err)
{
    return strcmp(found, run->name) == 0 ||
           fail_damaged(err, "%s/%s: belongs to another run", run->storage->path, name);
}

/* Reads the data into `into`, or with NULL only checks them. */
static bool read_data(const struct run *run, const struct input *input,
                      const struct checkpoint *header, struct checkpoint *into, struct error *err)
{
    if (!*checkpoint_text(header, FORMAT_KEY))
        return fail_damaged(err, "%s: has no checksum", input->path);
    struct error mismatch;
    const bool fits = !into || checkpoint_check_layout(header, into, &mismatch);
    if (!safetensors_read_data(input, header, fits ? into : NULL, err))
        return false;
    if (fits)
        return true;
    /* The file is sound. Before we have accepted any model, the odd one out is us. */
    *err = mismatch;
    err->kind = run->round < 0 ? ERROR_USAGE : ERROR_DAMAGED;
    return fail_within(err, "%s holds a different model", input->path);
}

static struct checkpoint *read_file(const struct run *run, const char *name,
                                    struct checkpoint *into, struct error *err)
{
    struct input input;
    if (!input_open(&input, run->storage, name, err))
        return NULL;
    struct checkpoint *header = safetensors_read_header(&input, err);
    const bool read = header && check_run(run, name, checkpoint_text(header, "run"), err) &&
                      read_data(run, &input, header, into, err);
    input_close(&input);
    if (read)
        return header;
    checkpoint_destroy(header);
    return NULL;
}

static bool check_content(const struct checkpoint *checkpoint, int64_t round, struct error *err)
{
    if (checkpoint_number(checkpoint, "round", NAN) != (double)round)
        return fail_damaged(err, "it was made in round '%s'", checkpoint_text(checkpoint, "round"));
    return checkpoint_check_finite(checkpoint, err);
}

enum load_result store_load(const struct run *run, const char *name, int64_t round,
                            struct checkpoint *into, struct error *err)
{
    struct checkpoint *header = read_file(run, name, into, err);
    if (header) {
        checkpoint_destroy(header);
        if (check_content(into, round, err))
            return LOAD_OK;
        error_prefix(err, "%s/%s", run->storage->path, name);
    }
    return store_handle_failure(run, name, EVENT_QUARANTINED, err);
}

enum load_result store_load_pair(const struct run *run, const char *name, int64_t round,
                                 struct checkpoint *into, struct checkpoint *sidecar,
                                 struct error *err)
{
    enum load_result result = store_load(run, name, round, into, err);
    if (result != LOAD_OK || sidecar->count == 0)
        return result;
    const struct file_name beside = sidecar_name(into, round);
    if (!folder_refresh(run->storage, STATE_FOLDER, err))
        return err->kind == ERROR_STALE ? LOAD_STALE : LOAD_FAILED;
    result = store_load(run, beside.text, round, sidecar, err);
    if (result != LOAD_ABSENT)
        return result;
    error_set(err, ERROR_DAMAGED, 0, "%s/%s: useless without %s", run->storage->path, name,
              beside.text);
    return store_handle_failure(run, name, EVENT_ORPHANED, err);
}

enum load_result store_verify(const struct run *run, const char *name, struct checkpoint **header,
                              struct error *err)
{
    *header = read_file(run, name, NULL, err);
    const enum load_result result =
        *header ? LOAD_OK : store_handle_failure(run, name, EVENT_QUARANTINED, err);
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

bool store_label(const struct run *run, struct checkpoint *checkpoint, struct error *err)
{
    return checkpoint_set_text(checkpoint, "run", run->name, err) &&
           checkpoint_set_number(checkpoint, "round", (double)run->round, err) &&
           checkpoint_set_text(checkpoint, "parent", run->parent, err);
}

bool store_publish(struct run *run, const char *name, struct checkpoint *checkpoint, unsigned flags,
                   struct error *err)
{
    return safetensors_publish(run->storage, name, checkpoint, flags, &run->bytes_written, err);
}

bool store_publish_sidecar(struct run *run, struct checkpoint *owner, struct checkpoint *sidecar,
                           struct error *err)
{
    json_object_del(owner->metadata, SIDECAR_KEY);
    if (!sidecar || sidecar->count == 0)
        return true;
    json_object_clear(sidecar->metadata);
    return store_label(run, sidecar, err) && safetensors_stamp(sidecar, err) &&
           checkpoint_set_text(owner, SIDECAR_KEY, checkpoint_text(sidecar, CHECKSUM_KEY), err) &&
           store_publish(run, sidecar_name(owner, run->round).text, sidecar,
                         PUT_REPLACE | run_sync_flag(run), err);
}

bool store_publish_record(const struct run *run, const char *name, json_t *record, unsigned flags,
                          struct error *err)
{
    if (json_object_set_new(record, "run", json_string(run->name)) != 0)
        return fail_memory(err);
    return file_publish_json(run->storage, name, record, flags, err);
}
