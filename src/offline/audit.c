#include "offline/audit.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "checkpoint/scratch.h"
#include "federation/backlog.h"
#include "federation/intake.h"
#include "run/branch.h"
#include "run/id_ranges.h"

enum { MAX_ATTEMPTS = 5 };

/* One round, closed again as its leader did. A failure with ENOENT means that clean-up has taken
 * what the check needs. */
struct audit {
    struct run run;
    struct strategy_options strategy;
    struct checkpoint *global, *parent, *state, *result, *next_state, *change;
    json_t *contributors;
    struct pipeline pipeline;
    struct intake intake;
};

/* A plain mean can be checked without it. */
static bool load_parent(struct audit *audit, struct error *err)
{
    struct run *run = &audit->run;
    const struct checkpoint *global = audit->global;
    const struct file_name name = run_model_name(run, run->round - 1);
    struct hex hash = {""};
    run->model = global;
    snprintf(run->parent, sizeof run->parent, "%s", checkpoint_text(global, "parent"));
    snprintf(run->parent_hash.text, sizeof run->parent_hash.text, "%s",
             checkpoint_text(global, PARENT_HASH_KEY));
    if (!(audit->parent = stored_run_load(run, name.text, err)))
        return err->code == ENOENT && !takes_step(&audit->strategy) && !audit->pipeline.encoder &&
               !run->config->secure_aggregation && !config_is_asynchronous(run->config) &&
               config_draws_openly(run->config);
    if (!store_fits(run, audit->parent, global, err) ||
        store_hash_parent(run, audit->parent, &hash, err) != LOAD_OK)
        return false;
    run_begin_round(run, run->round, audit->parent, hash);
    return store_follows_parent(run, global) ||
           (strcmp(checkpoint_text(global, "parent"), run->parent) == 0
                ? fail_damaged(err, "its parent has another hash")
                : fail_damaged(err, "its parent is %s, but %s is %s",
                               checkpoint_text(global, "parent"), name.text, run->parent));
}

/* The sidecar may have more than the strategy's and the stages' tensors. */
static bool load_state(struct audit *audit, struct error *err)
{
    const struct checkpoint *layout = audit->pipeline.server_state;
    if (audit->run.round == 0 || layout->count == 0 || !audit->parent)
        return (audit->state = checkpoint_outline(layout, err)) &&
               checkpoint_zero(audit->state, err);
    audit->state =
        stored_run_load(&audit->run, sidecar_name(audit->parent, audit->run.round - 1).text, err);
    for (size_t i = 0; audit->state && i < layout->count; i++) {
        const struct tensor *wanted = &layout->tensors[i],
                            *found = checkpoint_find(audit->state, wanted->name);
        if (!found || found->dtype != wanted->dtype || found->count != wanted->count)
            return fail_damaged(err, "the strategy's state lacks %s", wanted->name);
    }
    return audit->state != NULL;
}

/* Each update must lie after the one before it, and after what the parent has dealt with; and it
 * must be dealt with in its own model. */
static bool check_contributors(const struct audit *audit, struct error *err)
{
    const struct run *run = &audit->run;
    json_t *before = NULL, *after = NULL, *entry;
    int64_t last_id = -1, last_round = -1;
    size_t index;
    bool sound = checkpoint_get_json(run->model, DEALT_WITH_KEY, &before, err) &&
                 checkpoint_get_json(audit->global, DEALT_WITH_KEY, &after, err) &&
                 (json_array_size(audit->contributors) > 0 ||
                  fail_damaged(err, "it has no valid list of contributors"));
    json_array_foreach (audit->contributors, index, entry) {
        const int64_t id = json_integer_at(entry, "worker"),
                      staleness = json_integer_at(entry, STALENESS_KEY);
        if (sound && (id < 0 || id >= run->config->num_partitions))
            sound = fail_damaged(err, "it has no valid list of contributors");
        if (sound && (staleness < 0 || staleness > config_max_staleness(run->config) ||
                      staleness > run->round))
            sound = fail_damaged(
                err, "an update of worker %" PRId64 " has a staleness that cannot be", id);
        if (!sound)
            break;
        const int64_t round = run->round - staleness;
        if (id < last_id || (id == last_id && round <= last_round) ||
            (config_is_asynchronous(run->config) &&
             (round <= last_dealt_with(before, id) || round > last_dealt_with(after, id))))
            sound =
                fail_damaged(err, "%s may count twice", file_name(UPDATE_PATTERN, id, round).text);
        last_id = id;
        last_round = round;
    }
    json_decref(before);
    json_decref(after);
    return sound;
}

/* Anyone can do what the leader did, and learns as little. */
static bool take_masked(struct audit *audit, struct error *err)
{
    struct transcript transcript = {0};
    enum closing closing = CLOSING_DONE;
    transcript_begin(
        &transcript, &audit->run,
        (int64_t)fmin(fmax(checkpoint_number(audit->global, ATTEMPT_KEY, 0), 0), INT32_MAX));
    while (closing == CLOSING_DONE && transcript.phase < PHASES) {
        FOR_EACH_MEMBER(member, transcript.members[transcript.phase])
        if (closing == CLOSING_DONE && !transcript_read(&transcript, member, err))
            closing = CLOSING_FAILED;
        if (closing == CLOSING_DONE)
            closing = transcript_close(&transcript, &(struct members){""}, err);
    }
    if (closing == CLOSING_CONFLICT)
        error_set(err, ERROR_DAMAGED, 0, "%s is not of the files beside it",
                  transcript_list_name(&transcript).text);
    else if (closing == CLOSING_OPEN || closing == CLOSING_INCOMPLETE)
        error_set(err, ERROR_FAILED, ENOENT, "its masks are not all there");
    const bool taken =
        closing == CLOSING_DONE && intake_add_masked(&audit->intake, &transcript, err);
    transcript_release(&transcript);
    return taken;
}

static bool close_again(struct audit *audit, struct error *err)
{
    const struct pipeline *pipeline = &audit->pipeline;
    const struct checkpoint *global = audit->global;
    /* A stored run's earlier rounds were combined by laxer rules, to which no later one goes back.
     */
    audit->strategy.may_trim_none =
        !*checkpoint_text(global, TRIMMED_KEY) && !*checkpoint_text(audit->run.model, TRIMMED_KEY);
    audit->strategy.averages_statistics =
        audit->strategy.may_trim_none && !(audit->run.rules & RULE_ROBUST_STATISTICS);
    struct reduction reduction = intake_reduction(&audit->intake, audit->strategy);
    reduction.state = audit->state;
    if (!(reduction.result = audit->result = checkpoint_room(global, pipeline->spills, err)) ||
        !(reduction.next_state = audit->next_state =
              checkpoint_room(pipeline->server_state, pipeline->spills, err)) ||
        (pipeline->change &&
         !(audit->change = checkpoint_room(pipeline->change, pipeline->spills, err))) ||
        !pipeline_close(pipeline, reduction, audit->change, err))
        return false;
    const struct tensor *differing;
    return checkpoint_find_difference(global, audit->result, &differing, err) &&
           (!differing ||
            fail_damaged(err, "tensor %s is not what its updates give", differing->name));
}

static bool recompute(struct audit *audit, struct error *err)
{
    const struct run *run = &audit->run;
    const struct checkpoint *global = audit->global =
        stored_run_load(run, run_model_name(run, run->round).text, err);
    if (!global)
        return false;
    if (run->branch && checkpoint_number(global, BRANCH_ROUND_KEY, -1) == (double)run->round) {
        error_set(err, ERROR_FAILED, 0, "it was copied from the run that this one branches from");
        err->code = ENOENT;
        return false;
    }
    if (checkpoint_number(global, "round", -1) != (double)run->round)
        return fail_damaged(err, "it was made in round '%s'", checkpoint_text(global, "round"));
    return pipeline_start(&audit->pipeline, stages, run->config, global,
                          checkpoint_bytes(global) > LARGE_MODEL_BYTES, err) &&
           load_parent(audit, err) && load_state(audit, err) &&
           checkpoint_get_json(global, "contributors", &audit->contributors, err) &&
           check_contributors(audit, err) &&
           intake_start(&audit->intake, run, &audit->pipeline, !is_robust(audit->strategy.strategy),
                        err) &&
           (run->config->secure_aggregation
                ? take_masked(audit, err)
                : intake_replay(&audit->intake, audit->contributors, err) == LOAD_OK) &&
           intake_check(&audit->intake, audit->contributors, err) && close_again(audit, err);
}

static void describe_agreement(const struct audit *audit, struct error *detail)
{
    size_t sums = 0, summands = 0, index;
    const json_t *entry;
    json_array_foreach (audit->contributors, index, entry) {
        summands += json_object_get(entry, SUMMED_IN_KEY) != NULL;
        sums += json_equal(json_object_get(entry, SUMMED_IN_KEY), json_object_get(entry, "worker"));
    }
    error_set(detail, ERROR_FAILED, 0, "%zu updates%s", index,
              audit->parent ? ", and its parent" : "; its parent is no longer kept");
    if (sums > 0)
        error_append(detail, "; %zu of them came in %zu sum%s, whose terms cannot be recomputed",
                     summands, sums, sums == 1 ? "" : "s");
}

static json_t *audit_round(const struct run *run, int64_t round)
{
    struct audit audit = {*run, strategy_options_from(run->config)};
    struct error err;
    audit.run.round = round;
    const bool agrees = recompute(&audit, &err);
    const char *verdict = agrees ? "agrees" : "fault";
    if (agrees)
        describe_agreement(&audit, &err);
    if (err.code == ENOENT)
        error_prefix(&err, "not all its inputs are kept (keep_rounds)");
    json_t *result = json_pack("{sI ss so}", "round", (json_int_t)round, "result",
                               err.code == ENOENT ? "unchecked" : verdict, "detail",
                               json_safe_string(err.message));
    intake_release(&audit.intake);
    pipeline_release(&audit.pipeline);
    json_decref(audit.contributors);
    struct checkpoint *const all[] = {audit.global, audit.parent,     audit.state,
                                      audit.result, audit.next_state, audit.change};
    for (size_t i = 0; i < COUNT_OF(all); i++)
        checkpoint_destroy(all[i]);
    return result;
}

/* Appends an entry for each round, up to the first fault. Fails, in `verdict`, unless the run is
 * sound. */
static bool audit_rounds(const struct run *run, struct rounds rounds, json_t *list,
                         struct error *verdict)
{
    size_t checked = 0;
    const char *obstacle =
        run->rules & RULE_OWN_AGGREGATION         ? "a rule of the user's own combined them"
        : run->config->privacy == PRIVACY_CENTRAL ? "their models keep the draws secret"
                                                  : NULL;
    if (obstacle)
        return audit_results(run, rounds.items[rounds.count - 1], verdict) &&
               fail(verdict, "it cannot check the rounds, since %s", obstacle);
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
static json_t *audit_until_settled(const struct run *run, struct error *err)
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
            result = json_build(err, "{sb so so*}", "sound", sound, "rounds", list, "reason",
                                sound ? NULL : json_safe_string(verdict.message));
        }
        free(rounds.items);
        if (!is_new)
            break;
    }
    return result;
}

json_t *audit_run(const char *path, const char *roster, struct error *err)
{
    struct run run;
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
