#include "participant/joint_sum.h"

#include <stdlib.h>
#include <string.h>

#include "config/keys.h"
#include "config/load.h"
#include "federation/rendezvous.h"
#include "participant/budget.h"
#include "participant/identity.h"
#include "participant/participant.h"
#include "privacy/noise.h"

#define MEANING_FILE STATE_FOLDER "/meaning.json"

struct sampled_gaussian joint_sum_noise(const struct config *config)
{
    struct sampled_gaussian step = {1, config->privacy_noise, 1};
    if (step.noise == UNSET)
        step.noise = privacy_noise(step, config->privacy_epsilon, config->privacy_delta);
    return step;
}

/* The settings of training play no part, so they may change. It borrows from both. */
static struct config config_of_sum(const struct joint_sum *self, const struct config *given,
                                   const struct config *defaults)
{
    struct config config = *defaults;
    memcpy(config.given, given->given, sizeof config.given);
    config.name = (char *)self->folder;
    config.partition = PARTITION_OWN;
    config.num_partitions = given->num_partitions;
    config.min_workers = self->needs_all ? UNSET : given->min_workers;
    config.round_timeout = given->round_timeout;
    config.worker_timeout = given->worker_timeout;
    config.give_up_after = given->give_up_after;
    config.logging_path = given->logging_path;
    config.site_name = given->site_name;
    config.data_name = given->data_name;
    config.private_dir = given->private_dir;
    config.roster = given->roster;
    config.encrypt = given->encrypt;
    config.secure_aggregation = given->secure_aggregation;
    config.min_cell = given->min_cell;
    config.privacy = given->privacy;
    config.privacy_epsilon = given->privacy_epsilon;
    config.privacy_total = given->privacy_total;
    config.privacy_noise = given->privacy_noise;
    config.privacy_delta = given->privacy_delta;
    return config;
}

static bool check_meaning(const struct joint_sum *self, struct federation *federation,
                          struct error *err)
{
    json_t *ours = json_build(err, "{sO}", "meaning", self->meaning), *value,
           *agreed = ours ? publish_if_absent(&federation->waiter, MEANING_FILE, ours, err) : NULL,
           *theirs = json_object_get(agreed, "meaning"), *both = json_copy(self->meaning);
    const char *key;
    bool same = agreed && (json_object_update(both, theirs) == 0 || fail_memory(err));
    json_object_foreach (both, key, value) {
        if (!same || json_equal(json_object_get(theirs, key), json_object_get(self->meaning, key)))
            continue;
        char *there = json_dumps(json_object_get(theirs, key), JSON_ENCODE_ANY),
             *here = json_dumps(json_object_get(self->meaning, key), JSON_ENCODE_ANY);
        same = fail_usage(err,
                          "%s has %.80s as %.300s, and this site as %.300s; give all sites the "
                          "same, or set another shared_dir",
                          federation->run.storage->path, key, there ? there : "absent",
                          here ? here : "absent");
        free(there);
        free(here);
    }
    json_decref(both);
    json_decref(agreed);
    json_decref(ours);
    return same;
}

/* Else the sum of the earlier ones would pass for theirs. A hash could confirm a guess, so it stays
 * at home. */
static bool check_unchanged(struct federation *federation, const struct checkpoint *counts,
                            struct error *err)
{
    const struct run home = private_view(&federation->run);
    const struct waiter at_home = {&home, federation->options, federation->heartbeat};
    struct hex hash;
    json_t *ours =
               hash_tensors(counts, &hash, err) ? json_build(err, "{ss}", "hash", hash.text) : NULL,
           *before = ours ? publish_if_absent(
                                &at_home, site_name(federation->options->ids.first).text, ours, err)
                          : NULL;
    const bool same =
        before &&
        (strcmp(json_text_at(before, "hash"), hash.text) == 0 ||
         fail_usage(err,
                    "%s holds a sum to which this site has given other values; remove "
                    "that folder, or set another shared_dir%s",
                    federation->run.storage->path,
                    federation->run.config->run_name ? ", and set another run_name" : ""));
    json_decref(ours);
    json_decref(before);
    return same;
}

static bool add_noise(const struct joint_sum *self, const struct site_sum *sum,
                      struct checkpoint *counts, struct sampled_gaussian step, struct error *err)
{
    const struct federation *federation = sum->federation;
    const struct config *config = federation->run.config;
    const struct spending cost = spending_of_step(step);
    struct account account;
    const bool affords =
        wal_account(&sum->wal, federation->options->ids.first, &account, err) &&
        (wal_holds(&sum->wal, &account) ||
         account.spent.steps < budget_allowance(config, &federation->side.ledger, &cost) ||
         fail(err, "%s would take %s past its budget", self->purpose, config->private_dir));
    account_close(&account);
    if (!affords)
        return false;
    struct noise noise = {wal_secret(&sum->wal, account.id, account.sequence, wal_salt())};
    for (size_t index = 0; index < counts->count; index++) {
        double *values = counts->tensors[index].data;
        noise_add(&noise, step.noise * self->sensitivity, values, counts->tensors[index].count);
        for (size_t i = 0; i < counts->tensors[index].count; i++)
            values[i] = round(values[i]);
    }
    return true;
}

static bool take_part(const struct joint_sum *self, struct federation *federation,
                      struct checkpoint *counts, struct error *err)
{
    const struct config *config = federation->run.config;
    const struct sum_plan plan = {self->purpose, "", config->secure_aggregation,
                                  .rule = usual_quorum(federation->options)};
    const struct sampled_gaussian step =
        config->privacy == PRIVACY_NONE ? (struct sampled_gaussian){0} : joint_sum_noise(config);
    struct site_sum sum = {0};
    bool everyone[MAX_WORKERS];
    memset(everyone, true, sizeof everyone);
    federation->run.round = 0;
    bool done =
        check_meaning(self, federation, err) && check_unchanged(federation, counts, err) &&
        masking_start(&federation->masking, &federation->waiter, &federation->wal, everyone, err) &&
        site_sum_start(&sum, federation, plan, err) &&
        (sum.total || step.steps == 0 || add_noise(self, &sum, counts, step, err)) &&
        site_sum_offer(&sum, federation->options->ids.first, counts, step, err);
    while (done && !sum.total)
        done = site_sum_poll(&sum, err);
    done = done && self->conclude(self->context, &sum, err);
    site_sum_release(&sum);
    return done;
}

static bool join(const struct joint_sum *self, const struct config *config, struct error *err)
{
    struct federation_options options = {0};
    struct id_range ids;
    struct checkpoint *counts = checkpoint_create(err);
    const bool is_ready = counts && config_check(config, err) &&
                          identity_find(&ids, self->id, config->num_partitions, err) &&
                          (ids.first == ids.last ||
                           fail_usage(err, "%s: a sum takes one id, not a range", ids.origin)) &&
                          federation_options_from(&options, config, ids, true, self->stop, err) &&
                          crypto_start(err) && self->count(self->context, ids.first, counts, err);
    struct storage *storage = is_ready ? storage_open(config->shared_dir, true, err) : NULL;
    struct participant *participant =
        storage ? participant_join(storage, &options, self->events, err) : NULL;
    const bool done =
        participant && take_part(self, participant_federation(participant), counts, err);
    participant_leave(participant, done ? NULL : err);
    storage_close(storage);
    federation_options_release(&options);
    checkpoint_destroy(counts);
    return done;
}

bool joint_sum_run(const struct joint_sum *self, const struct config *config, struct error *err)
{
    struct config *defaults = config_require_directory(config, err) ? config_create(err) : NULL;
    if (!defaults)
        return false;
    struct config own = config_of_sum(self, config, defaults);
    /* The ledger must not take it for the run that it belongs to. */
    struct hasher hasher;
    hash_begin(&hasher, self->folder);
    hash_text(&hasher, config->run_name ? config->run_name : "");
    struct name run_name = name_of("%.16s", hash_end(&hasher).text);
    own.run_name = config->run_name ? run_name.text : NULL;
    own.shared_dir = format_text(
        err, "%.*s/%s", SPAN(without_trailing(span_of(config->shared_dir), "/")), self->folder);
    const bool done = own.shared_dir &&
                      (own.privacy == PRIVACY_NONE || !isnan(joint_sum_noise(&own).noise) ||
                       fail_usage(err, "no noise up to %g keeps %s within privacy_epsilon",
                                  MAX_NOISE, self->purpose)) &&
                      join(self, &own, err);
    free(own.shared_dir);
    config_destroy(defaults);
    return done;
}
