#include "run/join.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "checkpoint/checksum.h"
#include "config/keys.h"
#include "run/branch.h"
#include "run/sampling.h"

#define EPOCHS_KEY "num_epochs"

struct leftovers {
    bool has_run_file;
    struct file_name example;
};

static void note_leftover(void *context, const char *name)
{
    static const char *const patterns[] = {INITIAL_FILE,       FINAL_FILE,       BEST_FILE,
                                           FINAL_METRICS_FILE, GLOBAL_PATTERN,   UPDATE_PATTERN,
                                           METRICS_PATTERN,    OWN_FINAL_PATTERN};
    struct leftovers *found = context;
    int64_t numbers[2];
    found->has_run_file |= strcmp(name, RUN_FILE) == 0;
    for (size_t i = 0; i < COUNT_OF(patterns); i++)
        if (match_numbers(name, patterns[i], numbers))
            found->example = file_name_in("", name);
}

/* The engine's defaults would be taken for what a caller had done. */
static void drop_unused(json_t *settings, const struct config *config)
{
    const char *key;
    const json_t *value;
    void *next;
    json_object_foreach_safe (settings, next, key, value)
        if (is_among(key, ENGINE_KEYS) && config_has_default(config, key) &&
            !config_gives(config, key) &&
            !(config->privacy == PRIVACY_EXAMPLE && strcmp(key, "batch_size") == 0))
            json_object_del(settings, key);
}

static bool publish_run(const struct run *run, const struct federation_options *options,
                        struct error *err)
{
    json_t *branch = NULL;
    if (options->config->branch_from && !(branch = branch_describe(options, err)))
        return false;
    json_t *file = json_pack("{si ss s{} so* ss*}", "format_version", RUN_FORMAT, "run", run->name,
                             "settings", "branch", branch, "roster",
                             run->signer ? run->signer->roster.hash.text : NULL),
           *stored = json_object_get(file, "settings");
    bool made =
        json_merge(stored, options->settings, REPLACE_EXISTING) &&
        json_object_set_new(stored, EPOCHS_KEY, json_integer(options->config->num_epochs)) == 0;
    if (options->caller_trains && !options->config->data_path && !options->config->is_simulation)
        drop_unused(stored, options->config);
    if (run->config->privacy != PRIVACY_NONE)
        made &= json_object_set_new(file, PLANNED_KEY, json_integer(run->config->num_epochs)) == 0;
    if (run->config->privacy == PRIVACY_CENTRAL)
        made &= json_object_set_new(file, SECRET_KEY,
                                    json_string(hex_of(secret_draw().bytes).text)) == 0;
    const bool published =
        made ? run_file_publish(run, file, PUT_IF_ABSENT, err) : fail_memory(err);
    json_decref(file);
    return published;
}

static bool prepare_to_write(struct storage *storage, const struct config *config,
                             struct error *err)
{
    if (!storage->type->probe(storage, err))
        return false;
    const bool is_central = config->privacy == PRIVACY_CENTRAL;
    const char *setting = is_central ? "privacy: central" : config_quorum_key(config);
    /* With everyone taking part, racing leaders compute the same model and any of them may win. */
    return !storage->lacks_put_if_absent ||
           (!is_central && config_min_workers(config) == config->num_partitions) ||
           fail_usage(err,
                      "%s has no hard links, which %s needs to pick one model a "
                      "round; leave %s out, or use another shared_dir",
                      storage->path, setting, setting);
}

static bool create_run(struct run *run, const struct federation_options *options,
                       const struct leftovers *found, struct error *err)
{
    struct storage *storage = run->storage;
    if (*found->example.text)
        return fail_usage(err,
                          "%s holds %s from another run, but no " RUN_FILE "; move that "
                          "run's files away, or set another shared_dir",
                          storage->path, found->example.text);
    const struct strategy_options strategy = strategy_options_from(options->config);
    if (!check_is_robust(&strategy, (size_t)config_quorum(options->config), err))
        return fail_within(
            err, "num_partitions, client_fraction and min_workers allow rounds of %" PRId64,
            config_quorum(options->config));
    char *settings = prepare_to_write(storage, options->config, err)
                         ? json_format(options->settings, JSON_SORT_KEYS, err)
                         : NULL;
    if (!settings)
        return false;
    /* Without put-if-absent racing creators overwrite each other, so they must all write the same.
     */
    snprintf(run->name, sizeof run->name, "%016" PRIx64,
             storage->lacks_put_if_absent ? checksum_add(0, settings, strlen(settings))
                                          : storage_unique(storage));
    free(settings);
    if (options->config->run_name)
        memcpy(run->name, options->config->run_name, sizeof run->name);
    run->rules = rules_needed(options->config) | options->trainer_rules;
    return (!options->config->roster ||
            storage->type->make_folder(storage, SIGNATURES_FOLDER, err)) &&
           publish_run(run, options, err);
}

/* Settings are compared as run.json spells them, to fifteen digits. */
static bool note_difference(char *list, size_t size, const char *key, const json_t *stored,
                            const json_t *ours, struct error *err)
{
    const size_t flags = JSON_ENCODE_ANY | JSON_COMPACT | JSON_SORT_KEYS | JSON_REAL_PRECISION(15);
    char *there = json_format(stored, flags, err), *here = json_format(ours, flags, err);
    const bool compared = there && here;
    if (compared && strcmp(there, here) != 0)
        append_text(list, size, "; %s is %.60s there and %.60s here", key, there, here);
    free(there);
    free(here);
    return compared;
}

static bool check_ways(const struct run *run, const struct federation_options *options,
                       struct error *err)
{
    static const struct {
        unsigned rule;
        const char *with, *without;
    } ways[] = {
        {RULE_OWN_AGGREGATION, "combines by a rule of the user's own",
         "has no rule of the user's own"},
        {RULE_OWN_SELECTION, "has its clients chosen by a method's select", "draws its clients"},
        {RULE_SIMULATION, "is of fedavg.simulate", "is not of fedavg.simulate"},
        {RULE_SITE_EVALUATION, "takes patience and target_accuracy from each site's own evaluation",
         "takes patience and target_accuracy from fedavg_worker's validation"},
        {RULE_PLAIN_MESSAGES, "exchanges within a round in the library's order",
         "exchanges within a round in fedavg_worker's order"},
    };
    for (size_t i = 0; i < COUNT_OF(ways); i++) {
        const bool there = run->rules & ways[i].rule,
                   here = (options->trainer_rules | rules_needed(options->config)) & ways[i].rule;
        if (there != here)
            return fail_usage(err, "the run in %s %s, but this worker %s; all must do alike",
                              run->storage->path, there ? ways[i].with : ways[i].without,
                              here ? ways[i].with : ways[i].without);
    }
    return true;
}

static bool check_run(const struct run *run, const struct federation_options *options,
                      const json_t *file, struct error *err)
{
    const int64_t epochs = options->config->num_epochs;
    const char *path = run->storage->path, *key;
    json_t *stored = json_object_get(file, "settings"), *value;
    char list[sizeof err->message] = "";
    json_object_foreach (stored, key, value) {
        const json_t *here = json_object_get(options->settings, key);
        /* Without a list on both sides, fedavg_worker holds its classes against the run's models.
         */
        if (strcmp(key, "classes") == 0 && (!json_array_size(value) || !json_array_size(here)))
            continue;
        if (here && !note_difference(list, sizeof list, key, value, here, err))
            return false;
        if (!here && strcmp(key, EPOCHS_KEY) != 0)
            append_text(list, sizeof list, "; %s is set there and unknown here", key);
    }
    json_object_foreach (options->settings, key, value)
        if (is_among(key, ENGINE_KEYS) && !json_object_get(stored, key) &&
            !config_has_default(options->config, key))
            append_text(list, sizeof list, "; %s is set here and not there", key);
    if (json_integer_at(stored, EPOCHS_KEY) > epochs)
        append_text(list, sizeof list,
                    "; " EPOCHS_KEY " is %" PRId64 " there and %" PRId64 " here, and can only rise",
                    json_integer_at(stored, EPOCHS_KEY), epochs);
    return !*list ||
           fail_usage(err,
                      "%s holds a run with other settings: %s. Restore them, or set "
                      "another shared_dir; there, branch_from can go on from this run's model",
                      path, list + strlen("; "));
}

/* What protects this site is decided by its own config, never by the directory. */
static bool check_privacy(const struct run *run, const struct config *config, struct error *err)
{
    if (config->run_name && strcmp(config->run_name, run->name) != 0)
        return fail_usage(err, "%s holds the run %s, but run_name is %s", run->storage->path,
                          run->name, config->run_name);
    if ((run->rules ^ rules_needed(config)) & RULE_SIGNATURES)
        return fail_usage(err, "the run in %s was begun %s roster, but this worker has %s",
                          run->storage->path, config->roster ? "without a" : "with a",
                          config->roster ? "one" : "none");
    return config->privacy == PRIVACY_NONE ||
           (run->planned_epochs >= 1 && run->planned_epochs <= config->num_epochs &&
            (config->privacy != PRIVACY_CENTRAL ||
             hex_parse(json_text_at(run->file, SECRET_KEY), &(struct secret){0}, KEY_BYTES))) ||
           fail(err, "%s/" RUN_FILE " contradicts its own settings of privacy", run->storage->path);
}

static bool make_folders(const struct run *run, const struct scheme *scheme, struct error *err)
{
    struct storage *storage = run->storage;
    const char *const folders[] = {STATE_FOLDER, HEARTBEAT_FOLDER, RECORDS_FOLDER,
                                   scheme->per_step_sync ? STEPS_FOLDER : NULL,
                                   run->config->secure_aggregation ? MASKS_FOLDER : NULL};
    for (size_t i = 0; i < COUNT_OF(folders); i++)
        if (folders[i] && !storage->type->make_folder(storage, folders[i], err))
            return false;
    return true;
}

bool run_join(struct run *run, const struct federation_options *options, struct error *err)
{
    struct storage *storage = run->storage;
    struct leftovers found = {file_exists(storage, RUN_FILE)};
    if (!found.has_run_file && !storage_list(storage, "", note_leftover, &found, err))
        return false;
    const bool is_new = !found.has_run_file && !file_exists(storage, RUN_FILE);
    if (is_new && !create_run(run, options, &found, err))
        return false;

    if (!run_file_read(run, err))
        return run->signer && explain_unsigned_run(run, err);
    const bool matches = branch_check(run->branch, options->config, err) &&
                         check_run(run, options, run->file, err) && check_ways(run, options, err) &&
                         check_privacy(run, options->config, err);
    run->rules |= rules_needed(options->config) & RULE_POOLED_SCORES;
    return matches && (is_new || prepare_to_write(storage, options->config, err)) &&
           make_folders(run, options->scheme, err);
}

bool run_extend(const struct run *run, int64_t epochs, struct error *err)
{
    json_t *file = run_file_reread(run, err), *stored = json_object_get(file, "settings");
    const bool extended =
        file && (json_integer_at(stored, EPOCHS_KEY) >= epochs ||
                 ((json_object_set_new(stored, EPOCHS_KEY, json_integer(epochs)) == 0 ||
                   fail_memory(err)) &&
                  run_file_publish(run, file, PUT_REPLACE, err)));
    json_decref(file);
    return extended;
}

bool run_is_extended(const struct run *run)
{
    struct error ignored;
    json_t *file = run_file_reread(run, &ignored);
    const int64_t epochs = json_integer_at(json_object_get(file, "settings"), EPOCHS_KEY);
    json_decref(file);
    return epochs > (int64_t)run->schedule.epochs;
}
