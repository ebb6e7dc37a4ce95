#include "offline/stored_run.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "checkpoint/safetensors.h"
#include "config/load.h"
#include "federation/incidents.h"
#include "federation/verified.h"

bool stored_run_open(struct stored_run *run, const char *path, struct error *err)
{
    *run = (struct stored_run){storage_open(path, false, err)};
    json_t *file = run->storage ? run_file_read(run->storage, &run->rules, err) : NULL;
    if (!file)
        return run->storage && err->code == ENOENT &&
               fail(err, "%s holds no run: it has no " RUN_FILE, path);
    snprintf(run->name, sizeof run->name, "%s", json_text_at(file, "run"));
    run->file = file;
    return (run->config = config_from_settings(json_object_get(file, "settings"), err)) ||
           fail_within(err, "%s/" RUN_FILE, path);
}

bool stored_run_verify(struct stored_run *run, const char *roster, struct error *err)
{
    if (!roster && !(run->rules & RULE_SIGNATURES))
        return true;
    struct signer *signer = run->signer = allocate(1, sizeof *signer, err);
    if (signer && !roster)
        return verify_run_by_copy(signer, run->storage, NULL, err);
    return signer &&
           read_config_roster(&signer->roster, roster, run->config->num_partitions, err) &&
           verify_run(signer, run->storage, err);
}

void stored_run_close(struct stored_run *run)
{
    if (run->signer)
        signer_release(run->signer);
    free(run->signer);
    storage_close(run->storage);
    config_destroy(run->config);
    json_decref(run->file);
    *run = (struct stored_run){0};
}

bool stored_run_home(const struct stored_run *run, const char *private_dir,
                     struct private_folder *home, struct error *err)
{
    struct private_folder root;
    private_folder_at(&root, private_dir, user_paths());
    return folder_refresh(&root.storage, "", err) &&
           private_folder_of_run(home, &root, run->name, err);
}

/* Only a fedavg_worker does. */
static bool lists_classes(const struct stored_run *run, const char *name)
{
    json_t *record = stored_run_record(run, name);
    const bool lists = json_object_get(record, "classes") != NULL;
    json_decref(record);
    return lists;
}

const char *stored_run_model_name(const struct stored_run *run)
{
    const struct config *config = run->config;
    bool engine_joined = lists_classes(run, DATA_FILE);
    for (int64_t id = 0; config->partition == PARTITION_OWN && id < config->num_partitions; id++)
        engine_joined = engine_joined || lists_classes(run, site_name(id).text);
    return engine_joined ? config->model_name : "external";
}

json_t *stored_run_own(const struct stored_run *run, json_t *record)
{
    if (strcmp(json_text_at(record, "run"), run->name) == 0)
        return record;
    json_decref(record);
    return NULL;
}

json_t *stored_run_record(const struct stored_run *run, const char *name)
{
    struct error ignored;
    return stored_run_own(run, file_read_json(run->storage, name, &ignored));
}

struct checkpoint *stored_run_load(const struct stored_run *run, const char *name,
                                   struct error *err)
{
    struct input input;
    if (!input_open(&input, run->storage, name, err))
        return NULL;
    struct checkpoint *checkpoint = safetensors_read(&input, err);
    input_close(&input);
    if (!checkpoint || (strcmp(checkpoint_text(checkpoint, "run"), run->name) == 0 &&
                        *checkpoint_text(checkpoint, FORMAT_KEY)))
        return checkpoint;
    error_set(err, ERROR_DAMAGED, 0, "%s belongs to another run", name);
    checkpoint_destroy(checkpoint);
    return NULL;
}

json_t *stored_run_incidents(const struct stored_run *run, int64_t round, struct error *err)
{
    struct checkpoint *header =
        safetensors_peek(run->storage, global_model_name(-1, round).text, err);
    json_t *incidents = incidents_read(header ? header : &(struct checkpoint){0}, err);
    checkpoint_destroy(header);
    return incidents;
}

struct listing {
    const char *pattern;
    struct bytes numbers;
    struct error *err;
    bool failed;
};

static void note_name(void *context, const char *name)
{
    struct listing *listing = context;
    int64_t number;
    if (match_numbers(name, listing->pattern, &number))
        listing->failed |= !bytes_append(&listing->numbers, &number, sizeof number, listing->err);
}

static int ascending(const void *first, const void *second)
{
    int64_t a = *(const int64_t *)first, b = *(const int64_t *)second;
    return (a > b) - (a < b);
}

bool stored_run_list(const struct stored_run *run, const char *pattern, struct rounds *rounds,
                     struct error *err)
{
    struct listing listing = {pattern, .err = err};
    bool listed = storage_list(run->storage, "", note_name, &listing, err) && !listing.failed;
    *rounds = (struct rounds){(void *)listing.numbers.data, listing.numbers.size / sizeof(int64_t)};
    if (rounds->count > 1)
        qsort(rounds->items, rounds->count, sizeof *rounds->items, ascending);
    return listed;
}
