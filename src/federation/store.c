/* Reading and writing this run's files. Nothing read is trusted, and nothing bad is deleted. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "federation/internal.h"

static bool set_aside(struct federation *federation, const char *name, const struct error *why,
                      struct error *err)
{
    struct directory *directory = federation->directory;
    /* If the directory has been given to another run, it is we who are foreign. */
    if (!run_confirm(federation, err) || !directory_make_folder(directory, REJECTED_FOLDER, err))
        return false;
    char target[sizeof(struct file_name) + 32];
    snprintf(target, sizeof target, REJECTED_FOLDER "/%s.%08" PRIx32, base_name(name),
             (uint32_t)directory->calls->unique(directory));
    int result = directory->calls->rename(directory, name, target);
    if (result == 0)
        notify(federation, "%s; set aside as %s", why->message, target);
    return result == 0 || result == -ENOENT || result == -ESTALE ||
           fail_system(err, -result, "%s; and it cannot be set aside", why->message);
}

enum finding store_judge(struct federation *federation, const char *name, struct error *err)
{
    const struct error why = *err;
    if (why.kind == ERROR_DAMAGED)
        return set_aside(federation, name, &why, err) ? FOUND_NOTHING : FOUND_ERROR;
    return error_is_absence(&why) ? FOUND_NOTHING : FOUND_ERROR;
}

static bool check_run(const struct federation *federation, const char *name, const char *run,
                      struct error *err)
{
    return strcmp(run, federation->run) == 0 ||
           fail_damaged(err, "%s/%s: belongs to another run", federation->directory->path, name);
}

/* Reads the whole file, into `into` or (if that is NULL) just to check it. Returns its header. */
static struct checkpoint *read_checked(struct federation *federation, const char *name,
                                       struct checkpoint *into, struct error *err)
{
    struct input input;
    if (!input_open(&input, federation->directory, name, err))
        return NULL;
    struct checkpoint *header = safetensors_read_header(&input, err);
    bool read = header && check_run(federation, name, checkpoint_text(header, "run"), err) &&
                (*checkpoint_text(header, FORMAT_KEY) ||
                 fail_damaged(err, "%s: has no checksum", input.path));
    struct error mismatch;
    bool fits = read && (!into || checkpoint_check_layout(header, into, &mismatch));
    read = read && safetensors_read_data(&input, header, fits ? into : NULL, err);
    if (read && !fits) {
        /* The file is sound. Before we have accepted any model, the odd one out is us. */
        *err = mismatch;
        err->kind = federation->round < 0 ? ERROR_USAGE : ERROR_DAMAGED;
        read = fail_within(err, "%s holds a different model", input.path);
    }
    input_close(&input);
    if (read)
        return header;
    checkpoint_destroy(header);
    return NULL;
}

bool store_load(struct federation *federation, const char *name, int64_t round,
                struct checkpoint *into, struct error *err)
{
    struct checkpoint *header = read_checked(federation, name, into, err);
    if (!header)
        return false;
    checkpoint_destroy(header);
    return ((checkpoint_number(into, "round", NAN) == (double)round ||
             fail_damaged(err, "it was made in round '%s'", checkpoint_text(into, "round"))) &&
            checkpoint_check_finite(into, err)) ||
           fail_within(err, "%s/%s", federation->directory->path, name);
}

static void ignore_entry(void *context, const char *name)
{
    (void)context;
    (void)name;
}

bool store_load_companion(struct federation *federation, const char *name,
                          const struct checkpoint *owner, int64_t round, struct checkpoint *into,
                          struct error *err)
{
    if (into->count == 0)
        return true;
    const struct file_name companion = companion_name(owner, round);
    if (!directory_list(federation->directory, STATE_FOLDER, ignore_entry, NULL, err))
        return false;
    if (store_load(federation, companion.text, round, into, err))
        return true;
    if (err->code == ESTALE || store_judge(federation, companion.text, err) == FOUND_ERROR)
        return false;
    return fail_damaged(err, "%s/%s: useless without %s", federation->directory->path, name,
                        companion.text);
}

bool store_label(const struct federation *federation, struct checkpoint *checkpoint,
                 struct error *err)
{
    return checkpoint_set_text(checkpoint, "run", federation->run, err) &&
           checkpoint_set_number(checkpoint, "round", (double)federation->round, err) &&
           checkpoint_set_text(checkpoint, "parent", head_checksum(federation), err);
}

bool store_publish(struct federation *federation, const char *name, struct checkpoint *checkpoint,
                   unsigned flags, struct error *err)
{
    return safetensors_publish(federation->directory, name, checkpoint, flags,
                               &federation->totals.bytes_written, err);
}

bool store_publish_companion(struct federation *federation, struct checkpoint *owner,
                             struct checkpoint *companion, struct error *err)
{
    json_object_del(owner->metadata, "companion");
    if (!companion || companion->count == 0)
        return true;
    json_object_clear(companion->metadata);
    return store_label(federation, companion, err) && safetensors_stamp(companion, err) &&
           checkpoint_set_text(owner, "companion", checkpoint_text(companion, CHECKSUM_KEY), err) &&
           store_publish(federation, companion_name(owner, federation->round).text, companion,
                         PUBLISH_REPLACE | durability(federation, federation->round), err);
}

bool federation_read_header(struct federation *federation, const char *name,
                            struct checkpoint **header, struct error *err)
{
    *header = read_checked(federation, name, NULL, err);
    return *header || store_judge(federation, name, err) != FOUND_ERROR;
}

bool federation_read_record(struct federation *federation, const char *name, json_t **record,
                            struct error *err)
{
    *record = file_read_json(federation->directory, name, err);
    if (*record && check_run(federation, name, json_text_at(*record, "run"), err))
        return true;
    json_decref(*record);
    *record = NULL;
    return store_judge(federation, name, err) != FOUND_ERROR;
}

static bool publish_labelled(struct federation *federation, const char *name, json_t *record,
                             unsigned flags, struct error *err)
{
    return (json_object_set_new(record, "run", json_string(federation->run)) == 0 ||
            fail_memory(err)) &&
           file_publish_json(federation->directory, name, record, flags, err);
}

bool federation_publish_record(struct federation *federation, const char *name, json_t *record,
                               struct error *err)
{
    return publish_labelled(federation, name, record, PUBLISH_REPLACE, err);
}

json_t *federation_agree(struct federation *federation, const char *name, const json_t *mine,
                         struct error *err)
{
    json_t *agreed = NULL, *copy = json_deep_copy(mine);
    while (federation_may_go_on(federation, err) &&
           federation_read_record(federation, name, &agreed, err) && !agreed &&
           publish_labelled(federation, name, copy, PUBLISH_ONCE, err))
        continue;
    json_decref(copy);
    return agreed;
}
