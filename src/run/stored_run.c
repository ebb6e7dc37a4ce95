#include "run/stored_run.h"

#include <stdlib.h>

#include "config/load.h"
#include "privacy/keyring.h"

static bool read_settings(struct run *run, struct error *err)
{
    config_destroy((struct config *)run->config);
    run->config = NULL;
    if (!run_file_read(run, err))
        return false;
    struct config *config = config_from_settings(json_object_get(run->file, "settings"), err);
    if (!config)
        return fail_within(err, "%s/" RUN_FILE, run->storage->path);
    config->method.selects = run->rules & RULE_OWN_SELECTION;
    config->is_simulation = run->rules & RULE_SIMULATION;
    run->config = config;
    return true;
}

bool stored_run_open(struct run *run, const char *path, struct error *err)
{
    *run = (struct run){keyring_open_storage(path, err), .owner = -1, .is_read_only = true};
    if (!run->storage || read_settings(run, err))
        return run->storage != NULL;
    if (err->code == ENOENT) {
        error_set(err, ERROR_FAILED, 0, "%s holds no run: it has no " RUN_FILE, path);
        err->code = ENOENT;
    }
    return false;
}

void stored_run_close(struct run *run)
{
    if (run->signer)
        signer_release(run->signer);
    free(run->signer);
    storage_close(run->storage);
    config_destroy((struct config *)run->config);
    json_decref(run->file);
    *run = (struct run){0};
}

void attach_signer(const struct run *run)
{
    run->signer->author_of = author_of_file;
    run->signer->run_file = RUN_FILE;
    signer_attach(run->signer, run->storage);
}

/* The first id for which the run's copy of its roster has another key, or SIZE_MAX. */
static size_t find_other_key(const struct roster *copy, const struct roster *ours)
{
    for (size_t id = 0; id < copy->count; id++)
        if (!roster_has(ours, (int64_t)id, &copy->keys[id]))
            return id;
    return SIZE_MAX;
}

bool explain_unsigned_run(const struct run *run, struct error *err)
{
    const struct signer *signer = run->signer;
    struct roster copy;
    struct error ignored;
    if (err->kind != ERROR_DAMAGED)
        return false;
    const bool differs = roster_read(&copy, run->storage, ROSTER_FILE, &ignored) &&
                         !rosters_agree(&copy, &signer->roster);
    const size_t id = differs ? find_other_key(&copy, &signer->roster) : SIZE_MAX;
    if (!differs)
        error_append(err, ". The run was begun with another roster or without one, or someone has "
                          "tampered with it");
    else if (!run->is_read_only && roster_find(&copy, &signer->keys.public) < 0)
        fail_not_member(run->storage->path, &copy, err);
    else
        error_set(err, ERROR_FAILED, 0,
                  "the run in %s was begun with another roster: its " ROSTER_FILE " has %s",
                  run->storage->path,
                  (id == SIZE_MAX ? name_of("only %zu ids", copy.count)
                                  : name_of("another key for id %zu", id))
                      .text);
    roster_release(&copy);
    return false;
}

/* What was read before had no signature, so it is read again. */
static bool verify(struct run *run, struct error *err)
{
    attach_signer(run);
    if (!read_settings(run, err))
        return explain_unsigned_run(run, err);
    memcpy(run->signer->run, run->name, sizeof run->name);
    return true;
}

struct vouching {
    const struct run *run;
    const struct roster *trusted;
    const char *folder;
    bool is_vouched;
};

/* A signature covers its author's whole roster. */
static void look_for_voucher(void *context, const char *base)
{
    struct vouching *self = context;
    const struct roster *copy = &self->run->signer->roster;
    const struct file_name name = file_name_in(self->folder, base);
    const size_t id = (size_t)author_of_file(name.text);
    struct input input;
    if (self->is_vouched || id >= copy->count || roster_find(self->trusted, &copy->keys[id]) < 0)
        return;
    self->is_vouched = input_open(&input, self->run->storage, name.text, &(struct error){0});
    input_close(&input);
}

static bool check_vouched(const struct run *run, const struct roster *trusted, struct error *err)
{
    const size_t id = find_other_key(&run->signer->roster, trusted);
    struct vouching top = {run, trusted, ""}, state = {run, trusted, STATE_FOLDER};
    return id == SIZE_MAX ||
           (storage_list(run->storage, top.folder, look_for_voucher, &top, err) &&
            storage_list(run->storage, state.folder, look_for_voucher, &state, err) &&
            (top.is_vouched || state.is_vouched ||
             fail(err,
                  "the run in %s has a key for id %zu that the roster has not, and no file by a "
                  "member of this roster",
                  run->storage->path, id)));
}

bool stored_run_verify_by_copy(struct run *run, const struct roster *trusted, struct error *err)
{
    if (!(run->signer = allocate(1, sizeof *run->signer, err)))
        return false;
    if (!roster_read(&run->signer->roster, run->storage, ROSTER_FILE, err))
        return fail_within(err, "the run in %s has no usable roster", run->storage->path);
    return verify(run, err) && (!trusted || check_vouched(run, trusted, err));
}

bool read_config_roster(struct roster *roster, const char *path, int64_t workers, struct error *err)
{
    if (roster_read(roster, user_paths(), path, err) &&
        (roster->count == (size_t)workers ||
         fail(err, "%s has keys for %zu ids, but num_partitions is %" PRId64, path, roster->count,
              workers)))
        return true;
    err->kind = ERROR_USAGE;
    return fail_within(err, "roster");
}

bool stored_run_verify(struct run *run, const char *roster, struct error *err)
{
    if (!roster)
        return !(run->rules & RULE_SIGNATURES) || stored_run_verify_by_copy(run, NULL, err);
    return (run->signer = allocate(1, sizeof *run->signer, err)) &&
           read_config_roster(&run->signer->roster, roster, run->config->num_partitions, err) &&
           verify(run, err);
}

/* A run records only the checksums of these files. */
static bool check_has_files(const json_t *settings, const struct config *own, struct error *err)
{
    const char *model = json_text_at(settings, "model_path"),
               *weights = json_text_at(settings, "init_from");
    if (*model && !own->model_path)
        return fail_usage(err, "the run's model_path is %s; set that key to your copy", model);
    return !*weights || own->init_from || own->model_path ||
           fail_usage(err, "the run's init_from has %s; set that key to your copy", weights);
}

static bool verify_for_site(struct run *run, const struct config *own, struct error *err)
{
    return !own->roster ||
           ((run->signer = allocate(1, sizeof *run->signer, err)) &&
            roster_read(&run->signer->roster, user_paths(), own->roster, err) && verify(run, err));
}

struct config *stored_run_config(const char *path, const struct config *own, struct error *err)
{
    struct run run = {0};
    keyring_add(own->private_dir);
    bool read =
        (!own->shared_dir || fail_usage(err, "--join gives the shared_dir; leave that key out")) &&
        stored_run_open(&run, path, err) && verify_for_site(&run, own, err) &&
        check_has_files(json_object_get(run.file, "settings"), own, err);
    if (!read && !run.config && err->code == ENOENT)
        error_append(err, "; a worker with the whole config has to begin the run");
    if (!read && err->code == ENOKEY && !own->private_dir)
        error_set(err, ERROR_USAGE, 0, "%s is encrypted; set roster and private_dir", path);
    struct config *config = (struct config *)run.config;
    read = read && (config->shared_dir = duplicate(path, err));
    if (read) {
        config_forget_defaults(config);
        run.config = NULL;
    }
    stored_run_close(&run);
    return read ? config : NULL;
}

bool stored_run_home(const struct run *run, const char *private_dir, struct private_folder *home,
                     struct error *err)
{
    struct private_folder root;
    private_folder_at(&root, private_dir, user_paths());
    return folder_refresh(&root.storage, "", err) &&
           private_folder_of_run(home, &root, run->name, err);
}

/* Only a fedavg_worker does. */
static bool lists_classes(const struct run *run, const char *name)
{
    json_t *record = stored_run_record(run, name);
    const bool lists = json_object_get(record, "classes") != NULL;
    json_decref(record);
    return lists;
}

const char *stored_run_model_name(const struct run *run)
{
    const struct config *config = run->config;
    bool engine_joined = lists_classes(run, DATA_FILE);
    for (int64_t id = 0; config->partition == PARTITION_OWN && id < config->num_partitions; id++)
        engine_joined = engine_joined || lists_classes(run, site_name(id).text);
    const bool is_exported = *json_text_at(json_object_get(run->file, "settings"), "model_path");
    if (config->is_simulation)
        return "simulation";
    return !engine_joined ? "external" : is_exported ? "exported" : config->model_name;
}

json_t *stored_run_own(const struct run *run, json_t *record)
{
    return json_keep_if(record, strcmp(json_text_at(record, "run"), run->name) == 0);
}

json_t *stored_run_record(const struct run *run, const char *name)
{
    struct error ignored;
    return stored_run_own(run, file_read_json(run->storage, name, &ignored));
}

struct checkpoint *stored_run_load(const struct run *run, const char *name, struct error *err)
{
    struct checkpoint *file;
    return store_verify(run, name, &file, err) == LOAD_OK ? file : NULL;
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

bool stored_run_list(const struct run *run, const char *pattern, struct rounds *rounds,
                     struct error *err)
{
    struct listing listing = {pattern, .err = err};
    bool listed = storage_list(run->storage, "", note_name, &listing, err) && !listing.failed;
    *rounds = (struct rounds){(void *)listing.numbers.data, listing.numbers.size / sizeof(int64_t)};
    if (rounds->count > 1)
        qsort(rounds->items, rounds->count, sizeof *rounds->items, ascending);
    return listed;
}

bool stored_run_newest(const struct run *run, const char *pattern, int64_t before, int64_t *newest,
                       struct error *err)
{
    struct rounds rounds;
    const bool listed = stored_run_list(run, pattern, &rounds, err);
    *newest = -1;
    for (size_t i = 0; i < rounds.count && rounds.items[i] < before; i++)
        *newest = rounds.items[i];
    free(rounds.items);
    return listed;
}
