#include "federation/private_side.h"

#include <string.h>

#include "federation/verified.h"

static bool check_apart(const struct config *config, struct error *err)
{
    const char *inside =
        config->logging_path && path_is_within(config->logging_path, config->shared_dir)
            ? "logging_path"
            : NULL;
    if (path_is_within(config->private_dir, config->shared_dir))
        inside = "private_dir";
    return !inside ||
           fail_usage(err, "%s lies in shared_dir, where every member could read it", inside);
}

static bool take_roster(struct private_side *self, const struct federation_options *options,
                        struct error *err)
{
    const struct config *config = options->config;
    struct signer *signer = &self->signer;
    signer->keys = signing_keys_of(&self->dir.key);
    signer->id = options->ids.first;
    if (!read_config_roster(&signer->roster, config->roster, config->num_partitions, err))
        return false;
    for (int64_t id = options->ids.first; id <= options->ids.last; id++)
        if (!roster_has(&signer->roster, id, &signer->keys.public))
            return fail_usage(err,
                              "%s has another key for id %" PRId64
                              " than that of the private_dir %s, which is %s",
                              config->roster, id, config->private_dir,
                              hex_of(signer->keys.public.bytes).text);
    return true;
}

bool private_side_open(struct private_side *self, struct run *run,
                       const struct federation_options *options, struct error *err)
{
    const struct config *config = options->config;
    if (!config->private_dir)
        return true;
    if (!check_apart(config, err) ||
        !private_dir_open(&self->dir, config->private_dir, run->storage, err) ||
        (config->roster && !take_roster(self, options, err)))
        return false;
    if (config->roster) {
        run->roster = &self->signer.roster;
        attach_to_run(&self->signer, run->storage);
    }
    return true;
}

/* With its own run.json, the folder can be read and tidied as the shared one is. */
static bool make_home(struct private_side *self, struct run *run, struct error *err)
{
    const char *const folders[] = {STATE_FOLDER, RECORDS_FOLDER, OUTBOX_FOLDER};
    struct storage *home = &self->home.storage;
    bool made = private_folder_of_run(&self->home, &self->dir.root, run->name, err) &&
                private_folder_make(&self->home, err);
    for (size_t i = 0; made && i < COUNT_OF(folders); i++)
        made = home->type->make_folder(home, folders[i], err);
    json_t *file = made ? json_or_fail(json_pack("{ss}", "run", run->name), err) : NULL;
    made = file && file_publish_json(home, RUN_FILE, file, PUT_REPLACE, err);
    json_decref(file);
    run->home = home;
    return made;
}

bool private_side_enter(struct private_side *self, struct run *run,
                        const struct federation_options *options, struct error *err)
{
    const struct config *config = options->config;
    if (!config->private_dir)
        return true;
    memcpy(self->signer.run, run->name, sizeof run->name);
    self->ledger = (struct ledger){&self->dir.root.storage, run->name,
                                   json_text_at(run->branch, "run"), config_privacy_name(config)};
    return make_home(self, run, err) &&
           (!config->roster || file_exists(run->storage, ROSTER_FILE) ||
            roster_publish(&self->signer.roster, run->storage, ROSTER_FILE, err)) &&
           (!run_keeps_ledger(run) ||
            (private_dir_lock(&self->dir, run->name, options->ids.first, options->ids.last, err) &&
             ledger_read(&self->ledger, err)));
}

void private_side_release(struct private_side *self)
{
    signer_release(&self->signer);
    private_dir_close(&self->dir);
}
