#include "participant/site_scores.h"

#include <stdlib.h>
#include <string.h>

#include "participant/figures.h"
#include "update/update.h"

bool sites_evaluate(const struct chain *chain)
{
    /* Only a worker that has the run's common data can say what the classes are. */
    return chain->waiter->options->scheme->aggregates &&
           !*checkpoint_text(chain->current.model, "classes");
}

static bool check_deciding(struct evaluation *self, const json_t *figures, struct error *err)
{
    const struct config *config = self->chain->waiter->options->config;
    if (config->target_accuracy != UNSET && !json_object_get(figures, "accuracy"))
        return fail_usage(err, "target_accuracy needs the evaluation to give 'accuracy'");
    const json_t *deciding = json_object_get(figures, config->best_by);
    if (json_is_null(deciding))
        emit(self->chain->run->events, EVENT_WARNING,
             "validation %s is not finite at this site, so this model cannot be the best",
             config->best_by);
    if (deciding)
        return true;
    const char *advice = "set best_by and best_is, such as to loss and lowest";
    if (config->patience != UNSET || strcmp(config->best_by, "accuracy") != 0)
        return fail_usage(err, "best_by is '%s', which the evaluation does not give; %s",
                          config->best_by, advice);
    if (!self->has_warned)
        emit(self->chain->run->events, EVENT_WARNING,
             "the evaluation gives no accuracy, so there will be no " BEST_FILE "; %s", advice);
    self->has_warned = true;
    return true;
}

json_t *site_scores_take(struct evaluation *self, struct error *err)
{
    const struct waiter *waiter = self->chain->waiter;
    heartbeat_report(waiter->heartbeat, "evaluating", NULL);
    json_t *figures = evaluate(self, NULL, ON_VALIDATION, err),
           *scores = json_pack("{sI}", "worker", (json_int_t)waiter->options->ids.first);
    const bool taken = figures && check_deciding(self, figures, err) &&
                       (json_merge(scores, figures, KEEP_EXISTING) || fail_memory(err));
    json_decref(figures);
    if (taken)
        return scores;
    json_decref(scores);
    return NULL;
}

static json_t *pool(json_t *sites, struct error *err)
{
    json_t *tally = json_or_fail(json_object(), err), *site;
    json_int_t samples = 0;
    size_t index;
    bool pooled = tally != NULL;
    json_array_foreach (sites, index, site) {
        pooled = pooled && tally_add(tally, site, json_number_at(site, "samples"), err);
        samples += json_integer_at(site, "samples");
    }
    json_t *means = pooled ? tally_means(tally, err) : NULL;
    json_decref(tally);
    if (!means || (json_object_set_new(means, "samples", json_integer(samples)) == 0 &&
                   json_object_set(means, "sites", sites) == 0))
        return means;
    json_decref(means);
    return json_or_fail(NULL, err);
}

bool site_scores_publish(struct evaluation *self, json_t *sites, struct error *err)
{
    json_t *metrics = NULL;
    if (json_array_size(sites) == 0 || !sites_evaluate(self->chain))
        return true;
    if (!validation_read(self->chain, &metrics, err))
        return false;
    const bool published =
        metrics || ((metrics = metrics_label(self->chain, pool(sites, err), ON_VALIDATION, err)) &&
                    validation_publish(self->chain, metrics, err));
    json_decref(metrics);
    return published;
}

struct final_pass {
    struct chain *chain;
    int64_t checksum; /* Of the final model. */
    bool *arrived;
    json_t *sites, *metrics;
};

static struct file_name scores_name(const struct final_pass *pass, int64_t id)
{
    return file_name(STATE_FOLDER "/" SCORES_PATTERN, pass->checksum, id);
}

static void note_scores(void *context, const char *name)
{
    const struct final_pass *pass = context;
    int64_t numbers[2];
    if (match_numbers(name, SCORES_PATTERN, numbers) && numbers[0] == pass->checksum &&
        numbers[1] < (int64_t)pass->chain->waiter->options->workers)
        pass->arrived[numbers[1]] = true;
}

/* A site that is gone must not block the end, whatever min_workers says. */
static bool await_scores(struct final_pass *pass, struct error *err)
{
    struct waiter *waiter = pass->chain->waiter;
    const struct quorum_rule rule = {1, waiter->options->round_timeout_ms};
    struct wait wait = {STATE_FOLDER, "scores_"};
    while (storage_list(waiter->run->storage, STATE_FOLDER, note_scores, pass, err)) {
        const enum attendance *roll = membership_roll(waiter->membership, NULL, pass->arrived);
        wait.quorum = quorum_decide(rule, roll, waiter->options->workers, wait.reached_ms);
        if (wait.quorum.may_close)
            return true;
        if (!wait_pause(waiter, &wait, roll, "evaluate the final model", err))
            break;
    }
    return false;
}

static bool read_scores(struct final_pass *pass, struct error *err)
{
    const struct run *run = pass->chain->run;
    for (int64_t id = 0; id < (int64_t)pass->chain->waiter->options->workers; id++) {
        json_t *scores = NULL;
        const enum load_result result =
            pass->arrived[id] ? scores_load(pass->chain, scores_name(pass, id).text, &scores, err)
                              : LOAD_ABSENT;
        json_object_del(scores, "run");
        const bool read = result == LOAD_OK || result == LOAD_ABSENT,
                   listed =
                       read && (!scores_are_usable(scores, id) ||
                                json_array_append(pass->sites, scores) == 0 || fail_memory(err));
        json_decref(scores);
        if (!listed)
            return false;
        if (result == LOAD_ABSENT)
            emit(run->events, EVENT_WARNING,
                 "the final model's figures lack worker %" PRId64 "'s, until it is started again",
                 id);
    }
    return true;
}

/* A site that comes back later adds its figures. */
static bool is_pooled(void *context, bool *done, struct error *err)
{
    struct final_pass *pass = context;
    json_decref(pass->metrics);
    pass->metrics = NULL;
    const bool read = metrics_read(pass->chain, FINAL_METRICS_FILE, &pass->metrics, err);
    *done =
        json_array_size(json_object_get(pass->metrics, "sites")) >= json_array_size(pass->sites);
    return read;
}

static bool publish_pooled(void *context, struct error *err)
{
    struct final_pass *pass = context;
    json_decref(pass->metrics);
    pass->metrics = metrics_label(pass->chain, pool(pass->sites, err), ON_VALIDATION, err);
    return pass->metrics && validation_publish(pass->chain, pass->metrics, err) &&
           store_publish_record(pass->chain->run, FINAL_METRICS_FILE, pass->metrics, PUT_REPLACE,
                                err);
}

json_t *site_scores_finish(struct evaluation *self, struct error *err)
{
    struct chain *chain = self->chain;
    const struct federation_options *options = chain->waiter->options;
    const bool evaluates = self->trainer->evaluate != NULL;
    struct final_pass pass = {chain, strtoll(chain->run->parent, NULL, 16),
                              allocate(options->workers, sizeof(bool), err),
                              json_or_fail(json_array(), err)};
    const struct leader_task task = {"pool the final figures", "metrics_", is_pooled,
                                     publish_pooled, &pass};
    /* A site without figures says so, or the others would wait until it has left. */
    json_t *own = evaluates ? site_scores_take(self, err) : json_or_fail(json_object(), err);
    const bool finished =
        pass.arrived && pass.sites && own &&
        store_publish_record(chain->run, scores_name(&pass, options->ids.first).text, own,
                             PUT_REPLACE, err) &&
        (!evaluates || (await_scores(&pass, err) && read_scores(&pass, err) &&
                        run_once(chain->waiter, &task, err)));
    json_decref(own);
    json_decref(pass.sites);
    free(pass.arrived);
    if (finished)
        return pass.metrics ? pass.metrics : json_or_fail(json_object(), err);
    json_decref(pass.metrics);
    return NULL;
}
