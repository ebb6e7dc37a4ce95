#include "federation/run_file.h"

#include <string.h>

/* In the order of their bits. */
static const char *const rule_names[] = {
    "robust_statistics", "counted_controls", "declared_roles", "own_aggregation",
    "site_evaluation",   "plain_messages",   "pooled_scores",  "branch",
    "signatures",        "privacy",          "masks",          "compression",
    "asynchronous",      "partial_sums"};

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

static bool migrate(json_t *file, struct error *err)
{
    if (json_integer_at(file, "format_version") == RUN_FORMAT)
        return true;
    json_t *omitted = omitted_settings();
    const bool filled =
        omitted && json_merge(json_object_get(file, "settings"), omitted, KEEP_EXISTING);
    json_decref(omitted);
    return filled || fail_memory(err);
}

static bool check_format(const json_t *file, unsigned *rules, struct error *err)
{
    const json_t *named = json_object_get(file, "rules");
    const int64_t format = json_integer_at(file, "format_version");
    size_t known = 0;
    *rules = 0;
    for (size_t i = 0; i < COUNT_OF(rule_names); i++) {
        const bool has = json_is_true(json_object_get(named, rule_names[i]));
        *rules |= (unsigned)has << i;
        known += has;
    }
    if (format > RUN_FORMAT || known != json_object_size(named))
        return fail(err, "it is of a newer format than this program; upgrade fedavg");
    return (format >= 1 && strlen(json_text_at(file, "run")) == 16 &&
            json_is_object(json_object_get(file, "settings"))) ||
           fail(err, "it does not describe a run; set another shared_dir");
}

json_t *run_file_read(struct storage *storage, unsigned *rules, struct error *err)
{
    json_t *file = file_read_json(storage, RUN_FILE, err);
    if (!file || (check_format(file, rules, err) && migrate(file, err)))
        return file;
    error_prefix(err, "%s/" RUN_FILE, storage->path);
    json_decref(file);
    return NULL;
}

bool run_file_publish(struct storage *storage, json_t *file, unsigned rules, unsigned flags,
                      struct error *err)
{
    bool made = migrate(file, err) &&
                json_object_set_new(file, "format_version", json_integer(RUN_FORMAT)) == 0 &&
                json_object_set_new(file, "rules", json_object()) == 0;
    for (size_t i = 0; i < COUNT_OF(rule_names); i++)
        if (rules >> i & 1)
            made &= json_object_set_new(json_object_get(file, "rules"), rule_names[i],
                                        json_true()) == 0;
    return made ? file_publish_json(storage, RUN_FILE, file, flags, err) : fail_memory(err);
}
