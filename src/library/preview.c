/* What a caller may want to know before it describes its model. */

#include "checkpoint/any_format.h"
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

static bool add_settings(struct checkpoint *outline, const struct config *config, struct error *err)
{
    struct config without_weights = *config; /* Their checksum takes long. */
    without_weights.init_from = NULL;
    json_t *all = config_settings(&without_weights, err),
           *local = json_pack(
               "{so sI sI}", "shared_dir", json_safe_string(config->shared_dir), "num_epochs",
               (json_int_t)config->num_epochs, "validate_every",
               (json_int_t)(config->validate_every == UNSET ? 0 : config->validate_every));
    json_object_del(all, "init_from");
    const bool added = all &&
                       ((local && json_merge(all, local, REPLACE_EXISTING)) || fail_memory(err)) &&
                       checkpoint_set_json(outline, "settings", all, err);
    json_decref(all);
    json_decref(local);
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
