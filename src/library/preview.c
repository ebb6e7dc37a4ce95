/* What a caller may want to know before it describes its model. */
#include "checkpoint/any_format.h"
#include "config/load.h"
#include "federation/verified.h"
#include "library/run.h"

static void note_model(void *context, const char *name)
{
    int64_t round;
    if (match_numbers(name, GLOBAL_PATTERN, &round))
        raise_to(context, round);
}

/* Whatever keeps a file from being read is reported by whoever needs it. */
static bool open_model(const struct config *config, struct storage *storage, struct stored *file)
{
    struct error ignored;
    int64_t newest = -1;
    if (storage && storage_list(storage, "", note_model, &newest, &ignored)) {
        if (stored_open_unchecked(file, storage, INITIAL_FILE, &ignored))
            return true;
        stored_close(file);
        if (stored_open_unchecked(file, storage, global_model_name(-1, newest).text, &ignored))
            return true;
        stored_close(file);
    }
    return config->init_from &&
           stored_open_unchecked(file, user_paths(), config->init_from, &ignored);
}

static struct checkpoint *outline_model(const struct config *config, struct error *err)
{
    struct error ignored;
    struct storage *storage = storage_open(config->shared_dir, false, &ignored);
    struct stored file = {0};
    struct signer signer = {0};
    const bool is_trusted =
        !storage || !config->roster ||
        (read_config_roster(&signer.roster, config->roster, config->num_partitions, &ignored) &&
         verify_run(&signer, storage, &ignored));
    const bool opened = open_model(config, is_trusted ? storage : NULL, &file);
    struct checkpoint *outline =
        opened ? checkpoint_outline(file.checkpoint, err) : checkpoint_create(err);
    if (outline && opened && !checkpoint_copy_metadata(outline, file.checkpoint, err)) {
        checkpoint_destroy(outline);
        outline = NULL;
    }
    stored_close(&file);
    signer_release(&signer);
    storage_close(storage);
    return outline;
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
    if (outline && !add_settings(outline, config, &err)) {
        checkpoint_destroy(outline);
        outline = NULL;
    }
    config_destroy(config);
    return hand_over(outline, &err, error);
}
