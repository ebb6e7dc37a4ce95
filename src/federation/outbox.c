#include "federation/outbox.h"

#include <stdio.h>
#include <string.h>

#define KEPT_PATTERN OUTBOX_FOLDER "/#_#.safetensors" /* id, number */
#define KEPT_DELTA_PATTERN OUTBOX_FOLDER "/#_#.state.safetensors"

static struct file_name sent_name(int64_t id)
{
    return file_name(STATE_FOLDER "/" SENT_PATTERN, id);
}

static bool check_remembers(const struct outbox *self, const struct account *account,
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
                               (size_t)unknown_noise_shares(config));
}

/* The first id's account is saved at once, so that a branch finds it even if none is ever drawn. */
static bool open_account(const struct outbox *self, const struct federation_options *options,
                         int64_t id, struct error *err)
{
    struct account account;
    bool opened = outbox_account(self, id, &account, err) && check_remembers(self, &account, err);
    if (opened && (id == options->ids.first || account.overstates_noise)) {
        correct_account(&account, options->config);
        opened = account_save(&account, &self->side->ledger, err);
    }
    account_close(&account);
    return opened;
}

bool outbox_start(const struct outbox *self, const struct federation_options *options,
                  struct error *err)
{
    const struct ledger *ledger = &self->side->ledger;
    if (!ledger->knows_trunk && options->ids.first < json_integer_at(self->run->branch, "ledgers"))
        return fail(err,
                    "the ledger in %s knows nothing of the run that this one branches from, so it "
                    "cannot tell what is spent; use the same private_dir",
                    ledger->storage->path);
    bool started = folder_refresh(self->run->storage, STATE_FOLDER, err);
    for (int64_t id = options->ids.first; started && id <= options->ids.last; id++)
        started = open_account(self, options, id, err);
    return started;
}

bool outbox_holds(const struct outbox *self, const struct account *account)
{
    const struct run *run = self->run;
    return account->last.round == run->round &&
           strcmp(account->last.parent.text, run->parent) == 0 &&
           strcmp(account->last.parent_hash.text, run->parent_hash.text) == 0;
}

struct secret outbox_secret(const struct outbox *self, int64_t id, int64_t number, struct hex salt)
{
    const struct secret numbered =
        secret_for(&self->side->dir.key, "update",
                   name_of("%" PRId64 " %" PRId64 " %" PRId64, id, number, self->run->round).text);
    const struct secret placed = secret_for(&numbered, "parent", self->run->parent_hash.text);
    return *salt.text ? secret_for(&placed, "salt", salt.text) : placed; /* Format 2 had none. */
}

static bool keep(const struct outbox *self, const struct update *update, int64_t number,
                 struct error *err)
{
    struct run *run = self->run;
    struct checkpoint *delta = update->state_delta;
    return store_keep(run, file_name(KEPT_PATTERN, update->worker, number).text, update->tensors, 0,
                      err) &&
           (delta->count == 0 ||
            (store_label(run, delta, err) &&
             store_keep(run, file_name(KEPT_DELTA_PATTERN, update->worker, number).text, delta, 0,
                        err)));
}

static bool charge(const struct outbox *self, struct account *account, const struct update *update,
                   enum width width, struct error *err)
{
    const struct run *run = self->run;
    const int64_t steps = account->spent.steps + update->charge.steps;
    account->last = (struct last_update){run->round,           account->sequence++,
                                         update->samples,      .parent_hash = run->parent_hash,
                                         .attempt = -1,        .is_wide = width == WIDE,
                                         .salt = outbox_salt()};
    snprintf(account->last.parent.text, sizeof account->last.parent.text, "%s", run->parent);
    json_object_clear(account->partners);
    account->updates++;
    account->spent = update->charge;
    account->spent.steps = steps;
    return account_save(account, &self->side->ledger, err);
}

/* The sign by which a lost or an outdated ledger is found out. */
static bool note_sent(const struct outbox *self, const struct account *account, struct error *err)
{
    json_t *sent = json_or_fail(json_pack("{sI}", "updates", (json_int_t)account->updates), err);
    const bool noted = sent && store_publish_record(self->run, sent_name(account->id).text, sent,
                                                    PUT_REPLACE, err);
    json_decref(sent);
    return noted;
}

bool outbox_put(const struct outbox *self, const struct update *update, enum width width,
                struct error *err)
{
    const int64_t id = update->worker;
    struct account account;
    const bool opened = outbox_account(self, id, &account, err);
    const int64_t earlier = account.last.number;
    const bool put = opened && keep(self, update, account.sequence, err) &&
                     charge(self, &account, update, width, err) && note_sent(self, &account, err);
    if (put && account.updates > 1) {
        storage_remove(self->run->home, file_name(KEPT_PATTERN, id, earlier).text);
        storage_remove(self->run->home, file_name(KEPT_DELTA_PATTERN, id, earlier).text);
    }
    account_close(&account);
    return put;
}

bool outbox_withdraw(const struct outbox *self, struct account *account, struct error *err)
{
    account->last.round = -1;
    return account_save(account, &self->side->ledger, err);
}

enum load_result outbox_get(const struct outbox *self, struct account *account,
                            struct update *update, struct error *err)
{
    const struct run home = run_at_home(self->run);
    const int64_t id = update->worker = account->id, number = account->last.number;
    enum load_result result = store_load(&home, file_name(KEPT_PATTERN, id, number).text,
                                         home.round, update->tensors, err);
    if (result == LOAD_OK && update->state_delta->count > 0)
        result = store_load(&home, file_name(KEPT_DELTA_PATTERN, id, number).text, home.round,
                            update->state_delta, err);
    if (result != LOAD_ABSENT)
        return result;
    return outbox_withdraw(self, account, err) ? LOAD_ABSENT : LOAD_FAILED;
}
