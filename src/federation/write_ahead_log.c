#include "federation/write_ahead_log.h"

#include <stdio.h>
#include <string.h>

static struct file_name kept_name(size_t part, int64_t id, int64_t number)
{
    static const char *const endings[MASKED_PARTS] = {"", ".state", ".counts"};
    return file_name(name_of(WAL_FOLDER "/#_#%s.safetensors", endings[part]).text, id, number);
}

static struct file_name sent_name(int64_t id)
{
    return file_name(STATE_FOLDER "/" SENT_PATTERN, id);
}

static bool check_remembers(const struct write_ahead_log *self, const struct account *account,
                            struct error *err)
{
    const int64_t id = account->id;
    json_t *sent = NULL;
    enum load_result result = LOAD_STALE;
    while (result == LOAD_STALE)
        result = store_load_record(self->run, sent_name(id).text, &sent, err);
    const int64_t updates = json_integer_at(sent, "updates");
    json_decref(sent);
    return result != LOAD_FAILED &&
           (updates <= account->updates ||
            fail(err,
                 "worker %" PRId64 " has sent %" PRId64
                 " updates in this run, but the ledger in %s knows of %" PRId64
                 ". It cannot go on safely without the private_dir that it used, as that last was",
                 id, updates, self->side->dir.root.path, account->updates));
}

/* Less noise costs what more steps do, since every step of a client has all its data. */
static void correct_account(struct account *account, const struct config *config)
{
    if (account->overstates_noise)
        account->spent.steps =
            (int64_t)divide_up((size_t)(account->spent.steps * config_quorum(config)),
                               (size_t)config_unknown_noise_shares(config));
}

/* The first id's account is saved at once, so that a branch finds it even if none is ever drawn. */
static bool open_account(const struct write_ahead_log *self,
                         const struct federation_options *options, int64_t id, struct error *err)
{
    struct account account;
    bool opened = wal_account(self, id, &account, err) && check_remembers(self, &account, err);
    if (opened && (id == options->ids.first || account.overstates_noise)) {
        correct_account(&account, options->config);
        opened = account_save(&account, &self->side->ledger, err);
    }
    account_close(&account);
    return opened;
}

bool wal_start(const struct write_ahead_log *self, const struct federation_options *options,
               struct error *err)
{
    const struct ledger *ledger = &self->side->ledger;
    if (!ledger->knows_parent_run &&
        options->ids.first < json_integer_at(self->run->branch, "ledgers"))
        return fail(err,
                    "the ledger in %s knows nothing of the run that this one branches from, so it "
                    "cannot tell what is spent; use the same private_dir",
                    ledger->storage->path);
    bool started = folder_refresh(self->run->storage, STATE_FOLDER, err);
    for (int64_t id = options->ids.first; started && id <= options->ids.last; id++)
        started = open_account(self, options, id, err);
    return started;
}

bool wal_holds(const struct write_ahead_log *self, const struct account *account)
{
    const struct run *run = self->run;
    return account->last.round == run->round &&
           strcmp(account->last.parent.text, run->parent) == 0 &&
           strcmp(account->last.parent_hash.text, run->parent_hash.text) == 0;
}

struct secret wal_secret(const struct write_ahead_log *self, int64_t id, int64_t number,
                         struct hex salt)
{
    const struct secret numbered =
        secret_for(&self->side->dir.key, "update",
                   name_of("%" PRId64 " %" PRId64 " %" PRId64, id, number, self->run->round).text);
    const struct secret placed = secret_for(&numbered, "parent", self->run->parent_hash.text);
    return *salt.text ? secret_for(&placed, "salt", salt.text) : placed; /* Format 2 had none. */
}

static bool keep(const struct write_ahead_log *self, const struct update *update, int64_t number,
                 struct error *err)
{
    for (size_t part = MODEL; part < MASKED_PARTS; part++) {
        struct checkpoint *file = update->parts[part];
        if (file && (part == MODEL || file->count > 0) &&
            !(store_label(self->run, file, err) &&
              store_keep(self->run, kept_name(part, update->worker, number).text, file, 0, err)))
            return false;
    }
    return true;
}

static bool charge(const struct write_ahead_log *self, struct account *account,
                   const struct update *update, enum width width, struct error *err)
{
    const struct run *run = self->run;
    const int64_t steps = account->spent.steps + update->charge.steps;
    account->last = (struct last_update){
        run->round,    account->sequence++,      update->samples,   .parent_hash = run->parent_hash,
        .attempt = -1, .is_wide = width == WIDE, .salt = wal_salt()};
    snprintf(account->last.parent.text, sizeof account->last.parent.text, "%s", run->parent);
    json_object_clear(account->partners);
    account->updates++;
    account->spent = update->charge.steps > 0 ? update->charge : account->spent;
    account->spent.steps = steps;
    return account_save(account, &self->side->ledger, err);
}

/* The sign by which a lost or an outdated ledger is found out. */
static bool note_sent(const struct write_ahead_log *self, const struct account *account,
                      struct error *err)
{
    json_t *sent = json_pack("{sI}", "updates", (json_int_t)account->updates);
    return store_publish_new(self->run, sent_name(account->id).text, sent, PUT_REPLACE, err);
}

bool wal_put(const struct write_ahead_log *self, const struct update *update, enum width width,
             struct error *err)
{
    const int64_t id = update->worker;
    struct account account;
    const bool opened = wal_account(self, id, &account, err);
    const int64_t earlier = account.last.number;
    const bool put = opened && run_confirm(self->run, err) &&
                     keep(self, update, account.sequence, err) &&
                     charge(self, &account, update, width, err) && note_sent(self, &account, err);
    for (size_t part = MODEL; put && account.updates > 1 && part < MASKED_PARTS; part++)
        storage_remove(self->run->home, kept_name(part, id, earlier).text);
    account_close(&account);
    return put;
}

bool wal_withdraw(const struct write_ahead_log *self, struct account *account, struct error *err)
{
    account->last.round = -1;
    return account_save(account, &self->side->ledger, err);
}

enum load_result wal_get(const struct write_ahead_log *self, struct account *account,
                         struct checkpoint *parts[MASKED_PARTS], struct error *err)
{
    const struct run home = private_view(self->run);
    enum load_result result = LOAD_OK;
    for (size_t part = MODEL; result == LOAD_OK && part < MASKED_PARTS; part++) {
        parts[part] = part == COUNTS
                          ? counts_room(parts[MODEL], err)
                          : checkpoint_outline(pipeline_sends(self->pipeline, part), err);
        if (!parts[part])
            return LOAD_FAILED;
        const struct file_name name = kept_name(part, account->id, account->last.number);
        result = part == MODEL || parts[part]->count > 0 ? LOAD_STALE : LOAD_OK;
        while (result == LOAD_STALE)
            result = store_load(&home, name.text, home.round, parts[part], err);
    }
    if (result != LOAD_ABSENT)
        return result;
    return wal_withdraw(self, account, err) ? LOAD_ABSENT : LOAD_FAILED;
}

void wal_close(struct checkpoint *parts[MASKED_PARTS])
{
    for (size_t part = MODEL; part < MASKED_PARTS; part++)
        checkpoint_destroy(parts[part]);
}
