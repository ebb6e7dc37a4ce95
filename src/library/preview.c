/* What a caller may want to know before it describes its model. */

#include "checkpoint/any_format.h"
#include "config/keys.h"
#include "config/load.h"
#include "library/run.h"
#include "run/stored_run.h"

/* Whatever keeps a file from being read is reported by whoever needs it. */
static struct checkpoint *peek_at_run(const struct config *config)
{
    struct error ignored;
    struct run run;
    int64_t newest;
    struct checkpoint *header = NULL;
    if (!config->shared_dir)
        return NULL;
    if (stored_run_open(&run, config->shared_dir, &ignored) &&
        (!config->roster || stored_run_verify(&run, config->roster, &ignored)) &&
        stored_run_newest(&run, GLOBAL_PATTERN, INT64_MAX, &newest, &ignored) &&
        !(header = safetensors_peek(run.storage, INITIAL_FILE, &ignored)) && newest >= 0)
        header = safetensors_peek(run.storage, run_model_name(&run, newest).text, &ignored);
    stored_run_close(&run);
    return header;
}

static struct checkpoint *outline_model(const struct config *config, struct error *err)
{
    struct checkpoint *outline = peek_at_run(config);
    if (outline)
        return outline;
    struct checkpoint *file =
        config->init_from ? checkpoint_open_any(user_paths(), config->init_from, err) : NULL;
    if (!file)
        return checkpoint_create(err);
    outline = checkpoint_outline(file, err);
    const bool made = outline && checkpoint_copy_metadata(outline, file, err);
    checkpoint_destroy(file);
    return checkpoint_keep_if(outline, made);
}

static json_t *setting_of(const struct key *key, const struct config *config)
{
    if (key->type != &path_type)
        return key->type->to_json(key, key_field(key, config));
    const char *path = *(char *const *)key_field(key, config);
    return path ? json_safe_string(path) : json_null();
}

/* Files are given by their paths, since their checksums take long. */
static bool add_settings(struct checkpoint *outline, const struct config *config, struct error *err)
{
    json_t *all = json_object(), *given = json_array();
    const struct key *key;
    for (size_t i = 0; (key = key_at(i)); i++) {
        all = json_with(all, key->name, setting_of(key, config));
        given = config->given[i] ? json_appended(given, json_string(key->name)) : given;
    }
    all = json_with(all, "validate_every",
                    json_integer(config->validate_every == UNSET ? 0 : config->validate_every));
    const bool added = json_or_fail(all, err) && json_or_fail(given, err) &&
                       checkpoint_set_json(outline, "settings", all, err) &&
                       checkpoint_set_json(outline, "given_settings", given, err);
    json_decref(all);
    json_decref(given);
    return added;
}

struct fedavg_checkpoint *fedavg_preview(const struct fedavg_options *options,
                                         struct fedavg_error *error)
{
    struct error err;
    struct config *config = config_from_options(options, &err);
    struct checkpoint *outline = config ? outline_model(config, &err) : NULL;
    const bool made = outline && add_settings(outline, config, &err);
    config_destroy(config);
    return hand_over(checkpoint_keep_if(outline, made), &err, error);
}
