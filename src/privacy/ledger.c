#include "privacy/ledger.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* Has an empty file for each account, by which the loss of one is seen. */
#define ACCOUNTS_FOLDER "accounts"

static struct name account_name(int64_t id)
{
    return name_of(LEDGER_FOLDER "/%" PRId64 ".json", id);
}

static struct name account_sign(int64_t id)
{
    return name_of(ACCOUNTS_FOLDER "/%" PRId64, id);
}

static bool fail_lost(const struct ledger *ledger, const char *name, struct error *err)
{
    return fail(err,
                "%s has a key, but has lost %s, so nothing tells what has been spent. Put back "
                "the newest one; or, for other data, make a new key in another private_dir",
                ledger->storage->path, name);
}

static struct sampled_gaussian spent_in(const json_t *run)
{
    return (struct sampled_gaussian){json_number_at(run, "sample_rate"),
                                     json_number_at(run, "noise"), json_integer_at(run, "steps")};
}

/* Format 2 counted all the noise of privacy: client, also the shares that a member knows. */
static bool overstates_noise(const json_t *run)
{
    return strcmp(json_text_at(run, "privacy"), "client") == 0 && !json_object_get(run, "format");
}

static bool is_sound(json_t *file)
{
    const char *name;
    const json_t *run;
    int64_t updates = 0;
    json_object_foreach (json_object_get(file, "runs"), name, run) {
        const struct sampled_gaussian spent = spent_in(run);
        if (!json_is_integer(json_object_get(run, "steps")) || spent.steps < 0 ||
            (spent.steps > 0 && !(spent.noise >= MIN_NOISE && spent.noise <= MAX_NOISE &&
                                  spent.sample_rate > 0 && spent.sample_rate <= 1)) ||
            __builtin_add_overflow(updates, json_integer_at(run, "updates"), &updates))
            return false;
    }
    return json_is_object(json_object_get(file, "runs")) &&
           json_integer_at(file, "sequence") == updates;
}

/* A damaged one is never set aside: without it, noise would be used twice. */
static json_t *read_file(const struct ledger *ledger, int64_t id, struct error *err)
{
    json_t *file = file_read_json(ledger->storage, account_name(id).text, err);
    if (!file && err->code == ENOENT)
        return json_build(err, "{si s{}}", "sequence", 0, "runs");
    if (file && is_sound(file))
        return file;
    if (file)
        error_set(err, ERROR_DAMAGED, 0, "%s/%s does not add up", ledger->storage->path,
                  account_name(id).text);
    if (err->kind != ERROR_STALE)
        err->kind = ERROR_FAILED;
    json_decref(file);
    error_prefix(err, "cannot go on without the ledger");
    return NULL;
}

struct scan {
    const struct ledger *ledger;
    json_t *runs; /* By name, a list of each id's part. */
    struct error *err;
    bool has_failed;
};

static void check_account_is_there(void *context, const char *name)
{
    struct scan *scan = context;
    int64_t id;
    if (match_numbers(name, "#", &id) && !file_exists(scan->ledger->storage, account_name(id).text))
        scan->has_failed = !fail_lost(scan->ledger, account_name(id).text, scan->err);
}

static void note_account(void *context, const char *name)
{
    struct scan *scan = context;
    int64_t id;
    if (scan->has_failed || !match_numbers(name, "#.json", &id))
        return;
    json_t *file = read_file(scan->ledger, id, scan->err), *part;
    const char *run;
    scan->has_failed = !file;
    json_object_foreach (json_object_get(file, "runs"), run, part) {
        if (!json_object_get(scan->runs, run))
            json_object_set_new(scan->runs, run, json_array());
        if (json_array_append(json_object_get(scan->runs, run), part) != 0)
            scan->has_failed = !fail_memory(scan->err);
    }
    json_decref(file);
}

/* A parent run that this site had no part in may itself have branched from any run. */
static bool may_be_ancestor(const json_t *runs, const char *parent_run, const char *name)
{
    for (size_t depth = 0; *parent_run && depth <= json_object_size(runs); depth++) {
        if (strcmp(parent_run, name) == 0 || !json_object_get(runs, parent_run))
            return true;
        parent_run = json_text_at(json_array_get(json_object_get(runs, parent_run), 0), "trunk");
    }
    return false;
}

static bool add_run(struct ledger *self, const json_t *runs, const char *name, struct error *err)
{
    struct spending most = {0};
    size_t index;
    const json_t *part;
    json_array_foreach (json_object_get(runs, name), index, part) {
        const struct sampled_gaussian spent = spent_in(part);
        const char *data = json_text_at(part, "data");
        if (spent.steps == 0 || (self->data && *data && strcmp(data, self->data) != 0 &&
                                 !may_be_ancestor(runs, self->parent_run, name)))
            continue;
        if (strcmp(json_text_at(part, "privacy"), self->privacy) != 0)
            return fail_usage(
                err,
                "the ledger in %s counts what privacy: %s has spent, which cannot be added to "
                "privacy: %s; set another private_dir",
                self->storage->path, json_text_at(part, "privacy"), self->privacy);
        if (overstates_noise(part) && may_be_ancestor(runs, self->parent_run, name))
            return fail_usage(err,
                              "the ledger in %s has too low a count for the run that this one "
                              "goes on from; start this worker once in that run, which corrects it",
                              self->storage->path);
        const struct spending step = spending_of_step(spent);
        for (size_t i = 0; i < RENYI_ORDERS; i++)
            most.at[i] = fmax(most.at[i], (double)spent.steps * step.at[i]);
        self->has_spent_elsewhere = true;
    }
    self->elsewhere = spending_after(&self->elsewhere, &most, 1);
    self->inherited =
        spending_after(&self->inherited, &most, may_be_ancestor(runs, self->parent_run, name));
    return true;
}

static bool scan_folder(struct scan *scan, const char *folder, entry_visitor *visit)
{
    struct error unlisted;
    if (storage_list(scan->ledger->storage, folder, visit, scan, &unlisted) ||
        unlisted.code == ENOENT)
        return !scan->has_failed;
    *scan->err = unlisted;
    return false;
}

bool ledger_read(struct ledger *self, struct error *err)
{
    struct scan scan = {self, json_or_fail(json_object(), err), err};
    bool read = scan.runs && scan_folder(&scan, ACCOUNTS_FOLDER, check_account_is_there) &&
                scan_folder(&scan, LEDGER_FOLDER, note_account) &&
                (json_object_size(scan.runs) > 0 || file_exists(self->storage, LEDGER_SIGN) ||
                 !file_exists(self->storage, KEY_FILE) || fail_lost(self, "its ledger", err));
    const char *name;
    const json_t *parts;
    json_object_foreach (scan.runs, name, parts)
        if (read && strcmp(name, self->run) != 0 && strcmp(self->privacy, "none") != 0)
            read = add_run(self, scan.runs, name, err);
    self->knows_parent_run = json_object_get(scan.runs, self->parent_run) != NULL;
    json_decref(scan.runs);
    return read;
}

static struct hex hex_at(const json_t *object, const char *key)
{
    struct hex hex;
    snprintf(hex.text, sizeof hex.text, "%s", json_text_at(object, key));
    return hex;
}

bool account_open(struct account *account, const struct ledger *ledger, int64_t id,
                  struct error *err)
{
    json_t *file = read_file(ledger, id, err),
           *run = json_object_get(json_object_get(file, "runs"), ledger->run),
           *last = json_object_get(run, "last"), *survivors = json_object_get(run, "survivors"),
           *partners = json_object_get(run, "partners");
    *account = (struct account){
        id,
        json_integer_at(file, "sequence"),
        json_integer_at(run, "updates"),
        spent_in(run),
        overstates_noise(run),
        {last ? json_integer_at(last, "round") : -1, json_integer_at(last, "number"),
         json_integer_at(last, "samples"), hex_at(last, "parent"), hex_at(last, "parent_hash"),
         last ? json_integer_at(last, "attempt") : -1, hex_at(last, "basis"),
         json_is_true(json_object_get(last, "wide")), hex_at(last, "salt")},
        survivors ? json_incref(survivors) : json_object(),
        partners ? json_incref(partners) : json_object(),
        file};
    return file && json_or_fail(account->survivors, err) && json_or_fail(account->partners, err);
}

bool account_save(const struct account *account, const struct ledger *ledger, struct error *err)
{
    const struct last_update *last = &account->last;
    struct storage *storage = ledger->storage;
    /* A run that has had other data too counts for all. */
    const json_t *before = json_object_get(json_object_get(account->file, "runs"), ledger->run);
    const char *data =
        before && ledger->data && strcmp(json_text_at(before, "data"), ledger->data) != 0
            ? NULL
            : ledger->data;
    json_t *run =
        json_pack("{si ss* ss ss sI sf sf sI s{sI sI sI ss ss sI ss sb ss} sO sO}", "format", 3,
                  "data", data, "privacy", ledger->privacy, "trunk", ledger->parent_run, "updates",
                  (json_int_t)account->updates, "sample_rate", account->spent.sample_rate, "noise",
                  account->spent.noise, "steps", (json_int_t)account->spent.steps, "last", "round",
                  (json_int_t)last->round, "number", (json_int_t)last->number, "samples",
                  (json_int_t)last->samples, "parent", last->parent.text, "parent_hash",
                  last->parent_hash.text, "attempt", (json_int_t)last->attempt, "basis",
                  last->basis.text, "wide", last->is_wide, "salt", last->salt.text, "survivors",
                  account->survivors, "partners", account->partners);
    if (json_object_set_new(json_object_get(account->file, "runs"), ledger->run, run) != 0 ||
        json_object_set_new(account->file, "sequence", json_integer(account->sequence)) != 0)
        return fail_memory(err);
    const struct name sign = account_sign(account->id);
    return file_publish_json(storage, account_name(account->id).text, account->file, PUT_REPLACE,
                             err) &&
           (file_exists(storage, sign.text) ||
            (storage->type->make_folder(storage, ACCOUNTS_FOLDER, err) &&
             file_publish(storage, sign.text, "", 0, PUT_REPLACE, err)));
}

void account_close(struct account *account)
{
    json_decref(account->survivors);
    json_decref(account->partners);
    json_decref(account->file);
    account->survivors = account->partners = account->file = NULL;
}
