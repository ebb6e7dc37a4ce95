#include "run/private_side.h"

#include <stdio.h>
#include <string.h>

#include "checkpoint/any_format.h"
#include "privacy/keyring.h"
#include "run/stored_run.h"
#include "update/update.h"

static bool check_apart(const struct federation_options *options, struct error *err)
{
    const struct config *config = options->config;
    if (path_is_within(options->private_dir, config->shared_dir))
        return fail_usage(err, "private_dir lies in shared_dir, where every member could read it");
    return !config->logging_path || !path_is_within(config->logging_path, config->shared_dir) ||
           fail_usage(err, "logging_path lies in shared_dir, where every member could read this "
                           "site's paths and errors; leave it out, or set private_dir: none");
}

/* What a run of ours has learnt is not public unless the user says so. The ledger counts it. */
static bool check_init_from(struct private_side *self, const struct config *config,
                            struct error *err)
{
    if (config->privacy == PRIVACY_NONE || !config->init_from || config->branch_from)
        return true;
    struct checkpoint *model = checkpoint_open_any(user_paths(), config->init_from, err);
    bool checked = model != NULL;
    const bool has_epsilon = checked && *checkpoint_text(model, EPSILON_KEY);
    if (checked && (has_epsilon || *checkpoint_text(model, "run"))) {
        struct ledger ledger = {&self->dir.root.storage, "", checkpoint_text(model, "run"),
                                config_privacy_name(config)};
        checked = config->privacy == PRIVACY_CENTRAL || ledger_read(&ledger, err);
        if (checked && has_epsilon && ledger.knows_parent_run) {
            checked = checkpoint_number(model, DELTA_KEY, 0) == config->privacy_delta ||
                      fail_usage(err, "init_from has an epsilon at another privacy_delta, %.30s",
                                 checkpoint_text(model, DELTA_KEY));
            snprintf(self->first_run, sizeof self->first_run, "%s", ledger.parent_run);
            self->first_epsilon = checkpoint_number(model, EPSILON_KEY, 0);
        }
        checked = checked &&
                  (*self->first_run || config->privacy_public & PUBLIC_INIT_FROM ||
                   fail_usage(err,
                              "init_from was trained %s, so no epsilon can be stated for the same "
                              "data. If it has seen none of the sites' data, set privacy_public: "
                              "[init_from]",
                              has_epsilon ? "under another private_dir" : "without noise"));
    }
    checkpoint_destroy(model);
    return checked;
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
    const int64_t listed = roster_find(&signer->roster, &signer->keys.public);
    for (int64_t id = options->ids.first; id <= options->ids.last; id++)
        if (!roster_has(&signer->roster, id, &signer->keys.public))
            return fail_usage(
                err,
                "%s has another key for id %" PRId64
                " than that of the private_dir %s, which is %s; this site is %s",
                config->roster, id, config->private_dir, hex_of(signer->keys.public.bytes).text,
                listed < 0 ? "not in the roster" : name_of("id %" PRId64, listed).text);
    return true;
}

/* What protects this site is decided by its own config, never by the directory. The key is
 * published before run.json, so it is looked for after that. */
static bool check_encryption(struct storage *storage, const struct config *config,
                             struct error *err)
{
    const bool has_begun = file_exists(storage, RUN_FILE),
               has_key = file_exists(storage, RUN_KEY_FILE);
    return has_key == config->encrypt || !(has_begun || has_key) ||
           fail_usage(err, "the run in %s is %s; set encrypt: %s, or another shared_dir",
                      storage->path, has_key ? "encrypted" : "not encrypted",
                      has_key ? "true" : "false");
}

bool private_side_open(struct private_side *self, struct run *run,
                       const struct federation_options *options, struct error *err)
{
    const struct config *config = options->config;
    if (!check_encryption(run->storage, config, err))
        return false;
    if (!options->private_dir)
        return check_init_from(self, config, err);
    if (!check_apart(options, err) ||
        !private_dir_open(&self->dir, options->private_dir, run->storage,
                          config->roster || config_keeps_ledger(config), err) ||
        !check_init_from(self, config, err) || (config->roster && !take_roster(self, options, err)))
        return false;
    if (config->encrypt &&
        !run_key_agree(run->storage, &self->signer.roster, &self->signer.keys, err))
        return false;
    if (config->roster) {
        run->signer = &self->signer;
        attach_signer(run);
    }
    return true;
}

/* With its own run.json, the folder can be read and tidied as the shared one is. */
static bool make_home(struct private_side *self, struct run *run, struct error *err)
{
    const char *const folders[] = {STATE_FOLDER, RECORDS_FOLDER, WAL_FOLDER};
    struct storage *home = &self->home.storage;
    bool made = private_folder_of_run(&self->home, &self->dir.root, run->name, err) &&
                private_folder_make(&self->home, err);
    for (size_t i = 0; made && i < COUNT_OF(folders); i++)
        made = home->type->make_folder(home, folders[i], err);
    run->home = home;
    const struct run at_home = private_view(run);
    return made && store_publish_new(&at_home, RUN_FILE, json_object(), PUT_REPLACE, err);
}

bool private_side_enter(struct private_side *self, struct run *run,
                        const struct federation_options *options, struct error *err)
{
    const struct config *config = options->config;
    if (!options->private_dir)
        return true;
    memcpy(self->signer.run, run->name, sizeof run->name);
    self->ledger = (struct ledger){&self->dir.root.storage, run->name,
                                   run->branch ? json_text_at(run->branch, "run") : self->first_run,
                                   config_privacy_name(config), config->data_name};
    return make_home(self, run, err) &&
           (!config->roster || file_exists(run->storage, ROSTER_FILE) ||
            roster_publish(&self->signer.roster, run->storage, ROSTER_FILE, err)) &&
           (!config_keeps_ledger(config) ||
            (private_dir_lock(&self->dir, run->name, options->ids.first, options->ids.last, err) &&
             ledger_read(&self->ledger, err)));
}

void private_side_release(struct private_side *self)
{
    signer_release(&self->signer);
    private_dir_close(&self->dir);
}
