/* run.json: which run a directory holds, and with what settings. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "checkpoint/checksum.h"
#include "federation/internal.h"

#define EPOCHS_KEY "num_epochs"

struct leftovers {
    bool has_run_file;
    struct file_name example;
};

static void note_leftover(void *context, const char *name)
{
    static const char *const patterns[] = {INITIAL_FILE,       FINAL_FILE,       BEST_FILE,
                                           FINAL_METRICS_FILE, COMBINED_PATTERN, UPDATE_PATTERN,
                                           METRICS_PATTERN,    OWN_FINAL_PATTERN};
    struct leftovers *found = context;
    int64_t numbers[2];
    found->has_run_file |= strcmp(name, RUN_FILE) == 0;
    for (size_t i = 0; i < COUNT_OF(patterns); i++)
        if (match_numbers(name, patterns[i], numbers))
            found->example = file_name_in("", name);
}

/* Without hard links racing creators overwrite each other, so they must all write the same. */
static bool name_new_run(const struct federation *federation, char name[17], struct error *err)
{
    struct directory *directory = federation->directory;
    char *settings = json_dumps(federation->options.settings, JSON_SORT_KEYS);
    if (!settings)
        return fail_memory(err);
    snprintf(name, 17, "%016" PRIx64,
             directory->lacks_links ? checksum_add(0, settings, strlen(settings))
                                    : directory->calls->unique(directory));
    free(settings);
    return true;
}

static bool publish_run(const struct federation *federation, const char *run, json_t *settings,
                        unsigned flags, struct error *err)
{
    json_t *file = json_pack("{si ss so}", "format_version", RUN_FORMAT, "run", run, "settings",
                             json_copy(settings));
    bool published = (json_object_set_new(json_object_get(file, "settings"), EPOCHS_KEY,
                                          json_integer(federation->options.epochs)) == 0 ||
                      fail_memory(err)) &&
                     file_publish_json(federation->directory, RUN_FILE, file, flags, err);
    json_decref(file);
    return published;
}

static bool prepare_to_write(struct federation *federation, struct error *err)
{
    struct directory *directory = federation->directory;
    const struct federation_options *options = &federation->options;
    if (!directory_make_folder(directory, TEMPORARY_FOLDER, err))
        return fail_system(err, err->code, "cannot write in %s", directory->path);
    if (!directory_probe(directory, err))
        return false;
    /* With everyone taking part, racing leaders compute the same model and any of them may win. */
    return !directory->lacks_links || options->min_workers == options->workers ||
           fail_usage(err,
                      "%s has no hard links, which min_workers needs to pick one model a "
                      "round; leave min_workers out, or use another shared_dir",
                      directory->path);
}

static bool create_run(struct federation *federation, const struct leftovers *found,
                       struct error *err)
{
    if (*found->example.text)
        return fail_usage(err,
                          "%s holds %s from another run, but no " RUN_FILE "; move that "
                          "run's files away, or set another shared_dir",
                          federation->directory->path, found->example.text);
    char run[17];
    return prepare_to_write(federation, err) && name_new_run(federation, run, err) &&
           publish_run(federation, run, federation->options.settings, PUBLISH_ONCE, err);
}

/* Settings are compared as run.json spells them, to fifteen digits. */
static void note_difference(char *list, size_t size, const char *key, const json_t *stored,
                            const json_t *ours)
{
    const size_t flags = JSON_ENCODE_ANY | JSON_COMPACT | JSON_SORT_KEYS | JSON_REAL_PRECISION(15);
    char *there = json_dumps(stored, flags), *here = json_dumps(ours, flags);
    if (!there || !here || strcmp(there, here) != 0)
        append_text(list, size, "; %s is %.60s there and %.60s here", key, there ? there : "unset",
                    here ? here : "unknown");
    free(there);
    free(here);
}

static bool check_run(const struct federation *federation, const json_t *file, struct error *err)
{
    const struct federation_options *options = &federation->options;
    const char *path = federation->directory->path, *key;
    json_t *stored = json_object_get(file, "settings"), *value;
    if (json_integer_at(file, "format_version") > RUN_FORMAT)
        return fail(err, "%s/" RUN_FILE " is of a newer format than this program; upgrade fedavg",
                    path);
    if (json_integer_at(file, "format_version") < 1 || strlen(json_text_at(file, "run")) != 16 ||
        !json_is_object(stored))
        return fail(err, "%s/" RUN_FILE " does not describe a run; set another shared_dir", path);

    char list[sizeof err->message] = "";
    json_object_foreach (options->settings, key, value) {
        const json_t *there = json_object_get(stored, key);
        note_difference(list, sizeof list, key,
                        there ? there : json_object_get(options->defaults, key), value);
    }
    json_object_foreach (stored, key, value)
        if (!json_object_get(options->settings, key) && strcmp(key, EPOCHS_KEY) != 0)
            append_text(list, sizeof list, "; %s is set there and unknown here", key);
    if (json_integer_at(stored, EPOCHS_KEY) > options->epochs)
        append_text(list, sizeof list,
                    "; " EPOCHS_KEY " is %" PRId64 " there and %" PRId64 " here, and can only rise",
                    json_integer_at(stored, EPOCHS_KEY), options->epochs);
    return !*list || fail_usage(err,
                                "%s holds a run with other settings: %s. Restore them, or set "
                                "another shared_dir",
                                path, list + strlen("; "));
}

static bool make_folders(struct federation *federation, struct error *err)
{
    struct directory *directory = federation->directory;
    return directory_make_folder(directory, STATE_FOLDER, err) &&
           directory_make_folder(directory, HEARTBEAT_FOLDER, err) &&
           directory_make_folder(directory, RECORDS_FOLDER, err) &&
           (!federation->options.stepped || directory_make_folder(directory, STEPS_FOLDER, err));
}

bool run_open(struct federation *federation, struct error *err)
{
    struct directory *directory = federation->directory;
    struct leftovers found = {0};
    if (!directory_list(directory, "", note_leftover, &found, err))
        return false;
    bool is_new = !found.has_run_file && !file_exists(directory, RUN_FILE);
    if (is_new && !create_run(federation, &found, err))
        return false;

    json_t *file = file_read_json(directory, RUN_FILE, err);
    bool opened = file && check_run(federation, file, err) &&
                  (is_new || prepare_to_write(federation, err)) && make_folders(federation, err);
    if (opened)
        snprintf(federation->run, sizeof federation->run, "%s", json_text_at(file, "run"));
    json_decref(file);
    return opened;
}

static json_t *read_own_run(struct federation *federation, struct error *err)
{
    json_t *file = file_read_json(federation->directory, RUN_FILE, err);
    if (!file) {
        error_prefix(err, "the run's directory has vanished or been emptied");
        return NULL;
    }
    if (strcmp(json_text_at(file, "run"), federation->run) == 0)
        return file;
    json_decref(file);
    error_set(err, ERROR_FAILED, 0, "%s now holds a different run, so this worker stops",
              federation->directory->path);
    return NULL;
}

bool federation_extend(struct federation *federation, struct error *err)
{
    json_t *file = read_own_run(federation, err), *stored = json_object_get(file, "settings");
    bool extended =
        file && (json_integer_at(stored, EPOCHS_KEY) >= federation->options.epochs ||
                 publish_run(federation, federation->run, stored, PUBLISH_REPLACE, err));
    json_decref(file);
    return extended;
}

bool run_confirm(struct federation *federation, struct error *err)
{
    json_t *file = read_own_run(federation, err);
    const bool same = file != NULL;
    json_decref(file);
    return same;
}
