#include "run/run_file.h"

#include <stdio.h>
#include <string.h>

/* In the order of their bits. */
static const char *const rule_names[] = {"robust_statistics", "pooled_scores",   "declared_roles",
                                         "own_aggregation",   "site_evaluation", "plain_messages",
                                         "signatures",        "own_selection",   "simulation"};

/* Until format 4. They only restate the settings. */
#define FORMER_RULES "counted_controls branch privacy masks compression asynchronous partial_sums"

/* Formats 1 and 2 left these settings out. They stay as they are when a default changes. */
static json_t *omitted_settings(void)
{
    return json_pack(
        "{ss ss s[] ss sb ss s[] sf ss si sb ss ss sb ss ss ss sf sf sb}", "precision", "float32",
        "normalization", "batch", "pixel_range", "fit", "stretch", "score_mirrored", false,
        "class_weights", "none", "local_tensors", "topk_fraction", 0.02, "async_buffer", "none",
        "max_staleness", 10, "partial_sums", false, "best_by", "accuracy", "best_is", "highest",
        "cross_site", false, "privacy", "none", "privacy_epsilon", "none", "privacy_noise", "none",
        "privacy_delta", 1e-5, "privacy_clip", 1.0, "secure_aggregation", false);
}

/* Until format 4 these strategies did not read these keys. */
static json_t *unread_settings(const char *strategy)
{
    if (is_among(strategy, "fedavgm fedadam fedyogi"))
        return json_pack("{sf}", "proximal_mu", 0.0);
    return strcmp(strategy, "scaffold") == 0 ? json_pack("{ss}", "server_learning_rate", "default")
                                             : json_object();
}

/* What runs did before there were these keys, or with min_cell what they go on with. Each goes with
 * an older key of its kind. */
static json_t *later_settings(const json_t *settings)
{
    json_t *later = json_object_get(settings, "layers")
                        ? json_pack("{sn ss ss si ss}", "model_path", "task", "multiclass", "loss",
                                    "default", "channels", 3, "clip_gradients", "none")
                        : json_object();
    return json_object_get(settings, "strategy")
               ? json_with(json_with(later, "encrypt", json_false()), "min_cell", json_integer(5))
               : later;
}

static bool migrate(json_t *file, struct error *err)
{
    const int64_t format = json_integer_at(file, "format_version");
    json_t *settings = json_object_get(file, "settings"),
           *omitted = format < 3 ? omitted_settings() : json_object(),
           *later = later_settings(settings),
           *unread =
               format < 4 ? unread_settings(json_text_at(settings, "strategy")) : json_object();
    const bool migrated = omitted && later && unread &&
                          json_merge(settings, later, KEEP_EXISTING) &&
                          json_merge(settings, omitted, KEEP_EXISTING) &&
                          json_merge(settings, unread, REPLACE_EXISTING);
    json_decref(omitted);
    json_decref(later);
    json_decref(unread);
    return migrated || fail_memory(err);
}

static bool read_rules(struct run *run, struct error *err)
{
    const char *name;
    const json_t *value;
    bool is_known = json_integer_at(run->file, "format_version") <= RUN_FORMAT;
    run->rules = 0;
    json_object_foreach (json_object_get(run->file, "rules"), name, value) {
        unsigned rule = 0;
        for (size_t i = 0; i < COUNT_OF(rule_names); i++)
            rule |= (unsigned)(strcmp(name, rule_names[i]) == 0) << i;
        run->rules |= rule;
        is_known &= json_is_true(value) && (rule || is_among(name, FORMER_RULES));
    }
    return is_known || fail(err, "it is of a newer format than this program; upgrade fedavg");
}

bool run_file_read(struct run *run, struct error *err)
{
    json_decref(run->file);
    json_t *file = run->file = file_read_json(run->storage, RUN_FILE, err);
    run->branch = json_object_get(file, "branch");
    run->planned_epochs = json_integer_at(file, PLANNED_KEY);
    snprintf(run->name, sizeof run->name, "%s", json_text_at(file, "run"));
    const bool describes_run = json_integer_at(file, "format_version") >= 1 &&
                               strlen(json_text_at(file, "run")) == 16 &&
                               json_is_object(json_object_get(file, "settings"));
    return file &&
           ((read_rules(run, err) &&
             (describes_run || fail(err, "it does not describe a run; set another shared_dir")) &&
             migrate(file, err)) ||
            fail_within(err, "%s/" RUN_FILE, run->storage->path));
}

bool run_file_publish(const struct run *run, json_t *file, unsigned flags, struct error *err)
{
    json_t *rules = json_object();
    for (size_t i = 0; i < COUNT_OF(rule_names); i++)
        if (run->rules >> i & 1)
            rules = json_with(rules, rule_names[i], json_true());
    const bool made = json_object_set_new(file, "rules", rules) == 0 && migrate(file, err) &&
                      json_object_set_new(file, "format_version", json_integer(RUN_FORMAT)) == 0;
    return made ? file_publish_json(run->storage, RUN_FILE, file, flags, err) : fail_memory(err);
}

json_t *run_file_reread(const struct run *run, struct error *err)
{
    json_t *file = file_read_json(run->storage, RUN_FILE, err);
    if (strcmp(json_text_at(file, "run"), run->name) == 0)
        return file;
    if (file)
        error_set(err, ERROR_FAILED, 0, "%s now holds a different run, so this worker stops",
                  run->storage->path);
    else if (error_is_absence(err))
        error_prefix(err, "the run's directory has vanished or been emptied");
    json_decref(file);
    return NULL;
}

bool run_confirm(const struct run *run, struct error *err)
{
    json_t *file = run_file_reread(run, err);
    const bool same = file != NULL;
    json_decref(file);
    return same;
}
