#include "offline/audit.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "aggregate/aggregator.h"
#include "aggregate/combine.h"
#include "aggregate/staleness.h"
#include "checkpoint/any_format.h"
#include "federation/backlog.h"
#include "federation/branch.h"
#include "federation/transcript.h"
#include "offline/audit_results.h"
#include "offline/audit_signatures.h"
#include "offline/stored_run.h"
#include "update/compressed_rounds.h"
#include "update/partial_sum.h"

enum { MAX_ATTEMPTS = 5 };

/* One round. A failure with ENOENT means that clean-up has taken what the check needs. */
struct audit {
    const struct stored_run *run;
    int64_t round;
    struct checkpoint *global, *parent, *state, *scratch, *client_state, *change;
    struct checkpoint *base; /* Of the late update that is being added. */
    json_t *contributors;
    size_t sums, summands;
    struct stored *files; /* With the next two, for a strategy that needs all updates at once. */
    const struct checkpoint **updates;
    double *weights;
    struct codec *codec;
    struct aggregator *aggregator;
};

static bool check_parent_hash(const struct audit *audit, struct error *err)
{
    const char *named = checkpoint_text(audit->global, PARENT_HASH_KEY);
    struct hex hash;
    return !(audit->run->rules & RULES_OF_PARENT_HASH) ||
           (crypto_start(err) && hash_tensors(audit->parent, &hash, err) &&
            (strcmp(named, hash.text) == 0 || fail_damaged(err, "its parent has another hash")));
}

static bool check_parent(struct audit *audit, struct error *err)
{
    const struct file_name name = global_model_name(-1, audit->round - 1);
    if (checkpoint_number(audit->global, "round", -1) != (double)audit->round)
        return fail_damaged(err, "it was made in round '%s'",
                            checkpoint_text(audit->global, "round"));
    if (!(audit->parent = stored_run_load(audit->run, name.text, err)))
        return err->code == ENOENT && !strategy_named(audit->run->config->strategy)->step &&
               !(audit->run->rules & (RULE_MASKS | RULE_COMPRESSION | RULE_ASYNCHRONOUS));
    return checkpoint_check_layout(audit->global, audit->parent, err) &&
           (strcmp(checkpoint_text(audit->global, "parent"),
                   checkpoint_text(audit->parent, CHECKSUM_KEY)) == 0 ||
            fail_damaged(err, "its parent is %s, but %s is %s",
                         checkpoint_text(audit->global, "parent"), name.text,
                         checkpoint_text(audit->parent, CHECKSUM_KEY))) &&
           check_parent_hash(audit, err);
}

static bool load_state(struct audit *audit, const struct strategy *strategy, struct error *err)
{
    if (!(audit->state = checkpoint_create(err)) ||
        !strategy_declare_state(strategy, audit->global, audit->state, err) ||
        (audit->change && !compression_declare_unsent(audit->global, audit->state, err)) ||
        !checkpoint_allocate(audit->state, err))
        return false;
    if (audit->round == 0 || audit->state->count == 0)
        return true;
    struct checkpoint *sidecar =
        stored_run_load(audit->run, sidecar_name(audit->parent, audit->round - 1).text, err);
    bool loaded = sidecar != NULL;
    for (size_t i = 0; loaded && i < audit->state->count; i++) {
        const struct tensor *wanted = &audit->state->tensors[i],
                            *found = checkpoint_find(sidecar, wanted->name);
        loaded = (found && found->bytes == wanted->bytes) ||
                 fail_damaged(err, "the strategy's state lacks %s", wanted->name);
        if (loaded)
            memcpy(wanted->data, found->data, wanted->bytes);
    }
    checkpoint_destroy(sidecar);
    return loaded;
}

static int64_t round_of(const struct audit *audit, const json_t *entry)
{
    return audit->round - json_integer_at(entry, STALENESS_KEY);
}

/* It must lie after what its parent has dealt with, and be dealt with in its own model. */
static bool check_counts_once(const struct audit *audit, size_t index, struct error *err)
{
    const json_t *entry = json_array_get(audit->contributors, index),
                 *previous = index > 0 ? json_array_get(audit->contributors, index - 1) : NULL;
    const int64_t id = json_integer_at(entry, "worker"),
                  staleness = json_integer_at(entry, STALENESS_KEY);
    if (staleness < 0 || staleness > audit->run->config->max_staleness || staleness > audit->round)
        return fail_damaged(err, "an update of worker %" PRId64 " has a staleness that cannot be",
                            id);
    const int64_t round = round_of(audit, entry),
                  earlier_id = previous ? json_integer_at(previous, "worker") : -1;
    json_t *before = NULL, *after = NULL;
    const bool once =
        checkpoint_get_json(audit->parent, DEALT_WITH_KEY, &before, err) &&
        checkpoint_get_json(audit->global, DEALT_WITH_KEY, &after, err) &&
        ((last_dealt_with(before, id) < round && round <= last_dealt_with(after, id) &&
          (earlier_id < id || (earlier_id == id && round_of(audit, previous) < round))) ||
         fail_damaged(err, "%s may count twice", file_name(UPDATE_PATTERN, id, round).text));
    json_decref(before);
    json_decref(after);
    return once;
}

static bool load_base(struct audit *audit, int64_t round, struct error *err)
{
    checkpoint_destroy(audit->base);
    audit->base = stored_run_load(audit->run, global_model_name(-1, round - 1).text, err);
    return audit->base && checkpoint_check_layout(audit->base, audit->global, err);
}

static bool check_is_listed(const struct checkpoint *update, const char *name, const json_t *entry,
                            const char *parent, struct error *err)
{
    if (strcmp(checkpoint_text(update, CHECKSUM_KEY), json_text_at(entry, CHECKSUM_KEY)) != 0)
        return fail_damaged(err, "%s is not the file that was combined", name);
    return strcmp(checkpoint_text(update, "parent"), parent) == 0 ||
           fail_damaged(err, "%s continues from another parent", name);
}

static bool add_update(struct audit *audit, size_t index, struct error *err)
{
    const json_t *entry = json_array_get(audit->contributors, index);
    const bool is_asynchronous = audit->run->rules & RULE_ASYNCHRONOUS;
    if (is_asynchronous && !check_counts_once(audit, index, err))
        return false;
    const int64_t round = is_asynchronous ? round_of(audit, entry) : audit->round;
    const bool is_late = round < audit->round;
    if (is_late && !load_base(audit, round, err))
        return false;
    const char *parent = is_late ? checkpoint_text(audit->base, CHECKSUM_KEY)
                                 : checkpoint_text(audit->global, "parent");
    const struct file_name name =
        file_name(UPDATE_PATTERN, json_integer_at(entry, "worker"), round);
    struct checkpoint *update = codec_inbox(audit->codec, audit->scratch);
    if (!safetensors_load_into(audit->run->storage, name.text, update, err) ||
        (!audit->aggregator &&
         !stored_open(&audit->files[index], audit->run->storage, name.text, err)))
        return false;
    if (!check_is_listed(update, name.text, entry, parent, err))
        return false;
    struct update sent = {json_integer_at(entry, "worker"), .tensors = update};
    if (update != audit->scratch && !audit->parent)
        return fail_system(err, ENOENT, "decoding %s needs its parent", name.text);
    if (!update_read_metadata(&sent, err) ||
        !codec_decode(audit->codec, sent, is_late ? audit->base : audit->parent, audit->scratch,
                      err))
        return fail_within(err, "%s", name.text);
    if (is_late)
        rebase_stale_update(audit->scratch, audit->base, audit->parent, audit->round - round);
    audit->updates[index] = audit->files[index].checkpoint;
    audit->weights[index] = update_weight(audit->run->config, sent.samples);
    if (audit->aggregator)
        aggregator_add(audit->aggregator, audit->scratch, audit->weights[index]);
    return true;
}

/* The contributors from `first` on must be its summands. */
static bool check_summands(const struct audit *audit, size_t first, const json_t *summands,
                           struct error *err)
{
    for (size_t i = 0; i < json_array_size(summands); i++) {
        const json_t *entry = json_array_get(audit->contributors, first + i),
                     *summand = json_array_get(summands, i);
        if (json_integer_at(entry, "worker") != json_integer_at(summand, "worker") ||
            json_integer_at(entry, "samples") != json_integer_at(summand, "samples"))
            return fail_damaged(err, "its summands are not the model's contributors");
    }
    return true;
}

/* Moves `*index` on to its last summand. */
static bool add_sum(struct audit *audit, size_t *index, struct error *err)
{
    const struct config *config = audit->run->config;
    const json_t *entry = json_array_get(audit->contributors, *index);
    struct update sum = {json_integer_at(entry, "worker"),
                         .tensors = partial_sum_create(audit->global, err)};
    const struct file_name name = file_name(UPDATE_PATTERN, sum.worker, audit->round);
    bool *sampled = allocate((size_t)config->num_partitions, sizeof *sampled, err);
    if (sampled)
        sample_clients(config, audit->round, sampled);
    json_t *summands = NULL;
    const bool added =
        sum.tensors && sampled &&
        ((sum.worker >= 0 && sum.worker < config->num_partitions) ||
         fail_damaged(err, "it has no valid list of contributors")) &&
        safetensors_load_into(audit->run->storage, name.text, sum.tensors, err) &&
        check_is_listed(sum.tensors, name.text, entry, checkpoint_text(audit->global, "parent"),
                        err) &&
        ((update_read_metadata(&sum, err) &&
          (summands = partial_sum_summands(&sum, sampled, config->num_partitions, err)) &&
          check_summands(audit, *index, summands, err)) ||
         fail_within(err, "%s", name.text));
    if (added) {
        const size_t count = json_array_size(summands);
        aggregator_add_sum(audit->aggregator, sum.tensors, sum_weight(config, count, sum.samples));
        audit->sums++;
        audit->summands += count;
        *index += count - 1;
    }
    json_decref(summands);
    free(sampled);
    checkpoint_destroy(sum.tensors);
    return added;
}

struct survivors {
    const json_t *listed;
    size_t found;
};

static bool check_survivor(void *context, int64_t id, struct checkpoint *masked, struct error *err)
{
    struct survivors *survivors = context;
    const json_t *entry = json_array_get(survivors->listed, survivors->found++);
    return (json_integer_at(entry, "worker") == id &&
            strcmp(json_text_at(entry, CHECKSUM_KEY), checkpoint_text(masked, CHECKSUM_KEY)) ==
                0) ||
           fail_damaged(
               err, "the masked update of worker %" PRId64 " is not the one that was combined", id);
}

static bool read_transcript(struct transcript *transcript, struct error *err)
{
    while (transcript->stage < STAGES) {
        FOR_EACH_MEMBER(member, transcript->members[transcript->stage])
        if (!transcript_read(transcript, member, err))
            return false;
        const enum closing closing = transcript_close(transcript, &(struct members){""}, err);
        if (closing == CLOSING_CONFLICT)
            return fail_damaged(err, "%s is not of the files beside it",
                                transcript_list_name(transcript).text);
        if (closing != CLOSING_DONE)
            return closing != CLOSING_FAILED &&
                   fail_system(err, ENOENT, "its masks are not all there");
    }
    return true;
}

/* Anyone can do what the leader did, and learns as little. */
static bool add_masked_updates(struct audit *audit, struct error *err)
{
    const struct config *config = audit->run->config;
    struct run run = {audit->run->storage, .round = audit->round, .is_read_only = true};
    struct transcript transcript = {0};
    struct survivors survivors = {audit->contributors};
    bool *sampled = allocate((size_t)config->num_partitions, sizeof *sampled, err);
    if (!sampled)
        return false;
    memcpy(run.name, audit->run->name, sizeof run.name);
    append_text(run.parent, sizeof run.parent, "%s", checkpoint_text(audit->global, "parent"));
    append_text(run.parent_hash.text, sizeof run.parent_hash.text, "%s",
                checkpoint_text(audit->global, PARENT_HASH_KEY));
    sample_clients(config, audit->round, sampled);
    transcript_begin(
        &transcript, &run, config, sampled,
        (int64_t)fmin(fmax(checkpoint_number(audit->global, ATTEMPT_KEY, 0), 0), INT32_MAX));
    struct checkpoint *mean =
        read_transcript(&transcript, err)
            ? transcript_mean(&transcript, audit->parent,
                              (struct survivor_visitor){check_survivor, &survivors}, err)
            : NULL;
    const bool added =
        mean && (survivors.found == json_array_size(audit->contributors) ||
                 fail_damaged(err, "it names contributors whose updates were not summed"));
    if (added)
        aggregator_add(audit->aggregator, mean, 1);
    checkpoint_destroy(mean);
    transcript_release(&transcript);
    free(sampled);
    return added;
}

static bool add_updates(struct audit *audit, struct error *err)
{
    if (audit->run->config->secure_aggregation)
        return add_masked_updates(audit, err);
    for (size_t i = 0; i < json_array_size(audit->contributors); i++) {
        const bool is_summed =
            audit->run->config->partial_sums &&
            json_object_get(json_array_get(audit->contributors, i), SUMMED_IN_KEY);
        if (!(is_summed ? add_sum(audit, &i, err) : add_update(audit, i, err)))
            return false;
    }
    return true;
}

/* A stored run's earlier rounds were combined by laxer rules, to which no later one goes back. */
static struct strategy_options options_of_round(const struct audit *audit)
{
    struct strategy_options options = strategy_options_from(audit->run->config);
    options.may_trim_none = !*checkpoint_text(audit->global, TRIMMED_KEY) &&
                            !(audit->parent && *checkpoint_text(audit->parent, TRIMMED_KEY));
    options.averages_statistics =
        options.may_trim_none && !(audit->run->rules & RULE_ROBUST_STATISTICS);
    return options;
}

static bool recompute(struct audit *audit, struct error *err)
{
    if (!(audit->global =
              stored_run_load(audit->run, global_model_name(-1, audit->round).text, err)))
        return false;
    if ((audit->run->rules & RULE_BRANCH) &&
        checkpoint_number(audit->global, BRANCH_ROUND_KEY, -1) == (double)audit->round) {
        error_set(err, ERROR_FAILED, 0, "it was copied from the run that this one branches from");
        err->code = ENOENT;
        return false;
    }
    if (!check_parent(audit, err))
        return false;
    if (!checkpoint_get_json(audit->global, "contributors", &audit->contributors, err))
        return false;
    const struct strategy_options options = options_of_round(audit);
    const size_t count = json_array_size(audit->contributors);
    const struct config *config = audit->run->config;
    const int64_t each = config_is_asynchronous(config) ? config->max_staleness + 1 : 1;
    if (count == 0 || count > (size_t)(each * config->num_partitions))
        return fail_damaged(err, "it has no valid list of contributors");
    if ((audit->run->rules & RULE_COMPRESSION &&
         !(audit->change = change_create(audit->run->config, audit->global, err))) ||
        !load_state(audit, options.strategy, err) ||
        !(audit->client_state = checkpoint_create(err)) ||
        !(audit->scratch = checkpoint_like(audit->global, err)) ||
        !(audit->codec = codec_create(transforms, audit->run->config, audit->global,
                                      audit->client_state, err)) ||
        !(audit->files = allocate(count, sizeof *audit->files, err)) ||
        !(audit->updates = allocate(count, sizeof(struct checkpoint *), err)) ||
        !(audit->weights = allocate(count, sizeof *audit->weights, err)) ||
        !check_can_average(audit->global, err) ||
        (!needs_all_updates(options.strategy) &&
         !(audit->aggregator = aggregator_create(options, audit->global, err))))
        return false;
    if (!add_updates(audit, err))
        return false;
    if (audit->aggregator)
        aggregator_finish(audit->aggregator, audit->parent, audit->state, audit->scratch);
    else if (!combine_models(options,
                             (struct combined_models){audit->updates, audit->weights, count,
                                                      audit->parent, .result = audit->scratch},
                             err))
        return false;
    if (audit->change &&
        !change_make(audit->change, audit->scratch, audit->parent, audit->state, err))
        return false;
    for (size_t i = 0; i < audit->global->count; i++) {
        const struct tensor *stored = &audit->global->tensors[i];
        if (memcmp(stored->data, audit->scratch->tensors[i].data, stored->bytes) != 0)
            return fail_damaged(err, "tensor %s is not what its updates give", stored->name);
    }
    return true;
}

static json_t *audit_round(const struct stored_run *run, int64_t round)
{
    struct audit audit = {run, round};
    struct error err;
    const bool agrees = recompute(&audit, &err);
    const char *verdict = agrees ? "agrees" : "fault";
    if (agrees)
        error_set(&err, ERROR_FAILED, 0, "%zu updates%s", json_array_size(audit.contributors),
                  audit.parent ? ", and its parent" : "; its parent is no longer kept");
    if (agrees && audit.sums > 0)
        error_append(&err, "; %zu of them came in %zu sum%s, whose terms cannot be recomputed",
                     audit.summands, audit.sums, audit.sums == 1 ? "" : "s");
    if (err.code == ENOENT)
        error_prefix(&err, "not all its inputs are kept (keep_rounds)");
    json_t *result = json_pack("{sI ss so}", "round", (json_int_t)round, "result",
                               err.code == ENOENT ? "unchecked" : verdict, "detail",
                               json_safe_string(err.message));
    for (size_t i = 0; audit.files && i < json_array_size(audit.contributors); i++)
        stored_close(&audit.files[i]);
    free(audit.files);
    free((void *)audit.updates);
    free(audit.weights);
    aggregator_destroy(audit.aggregator);
    codec_destroy(audit.codec);
    json_decref(audit.contributors);
    checkpoint_destroy(audit.global);
    checkpoint_destroy(audit.parent);
    checkpoint_destroy(audit.state);
    checkpoint_destroy(audit.scratch);
    checkpoint_destroy(audit.client_state);
    checkpoint_destroy(audit.change);
    checkpoint_destroy(audit.base);
    return result;
}

/* Appends an entry for each round, up to the first fault. Fails, in `verdict`, unless the run is
 * sound. */
static bool audit_rounds(const struct stored_run *run, struct rounds rounds, json_t *list,
                         struct error *verdict)
{
    size_t checked = 0;
    if (run->rules & RULE_OWN_AGGREGATION)
        return audit_results(run, rounds.items[rounds.count - 1], verdict) &&
               fail(verdict,
                    "it cannot check the rounds, since a rule of the user's own combined them");
    for (size_t i = 0; i < rounds.count; i++) {
        json_t *entry = audit_round(run, rounds.items[i]);
        if (json_array_append_new(list, entry) != 0)
            return fail_memory(verdict);
        if (strcmp(json_text_at(entry, "result"), "fault") == 0)
            return fail(verdict, "round %" PRId64 " is at fault", rounds.items[i]);
        checked += strcmp(json_text_at(entry, "result"), "agrees") == 0;
    }
    if (!audit_results(run, rounds.items[rounds.count - 1], verdict))
        return false;
    return checked > 0 || fail(verdict, "no round could be checked, since its inputs are not kept; "
                                        "raise keep_rounds");
}

/* A run in progress can move on under the audit, which then starts again. */
static json_t *audit_until_settled(const struct stored_run *run, struct error *err)
{
    json_t *result = NULL;
    int64_t audited = -1;
    for (int attempt = 0; attempt < MAX_ATTEMPTS && !json_is_true(json_object_get(result, "sound"));
         attempt++) {
        struct rounds rounds;
        const bool listed = stored_run_list(run, GLOBAL_PATTERN, &rounds, err) &&
                            (rounds.count > 0 ||
                             fail(err, "%s holds no combined model to audit", run->storage->path));
        const bool is_new = listed && rounds.items[rounds.count - 1] != audited;
        if (is_new) {
            struct error verdict;
            json_t *list = json_array();
            const bool sound = audit_signatures(run, "json safetensors", &verdict) &&
                               audit_rounds(run, rounds, list, &verdict);
            audited = rounds.items[rounds.count - 1];
            json_decref(result);
            result = json_or_fail(json_pack("{sb so so*}", "sound", sound, "rounds", list, "reason",
                                            sound ? NULL : json_safe_string(verdict.message)),
                                  err);
        }
        free(rounds.items);
        if (!is_new)
            break;
    }
    return result;
}

json_t *audit_run(const char *path, const char *roster, struct error *err)
{
    struct stored_run run;
    json_t *result = stored_run_open(&run, path, err) && stored_run_verify(&run, roster, err)
                         ? audit_until_settled(&run, err)
                         : NULL;
    if (result && run.signer)
        json_object_set_new(
            result, "roster",
            json_pack("{ss sb}", "hash", run.signer->roster.hash.text, "given", roster != NULL));
    stored_run_close(&run);
    return result;
}
