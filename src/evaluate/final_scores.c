#include "evaluate/final_scores.h"

#include <stdlib.h>

#include "evaluate/clinical.h"
#include "evaluate/intervals.h"
#include "evaluate/own_models.h"
#include "evaluate/pooling.h"
#include "evaluate/score_counts.h"
#include "evaluate/site_scores.h"
#include "federation/site_sum.h"
#include "run/stored_run.h"

static int64_t final_checksum(const struct chain *chain)
{
    return strtoll(chain->run->parent, NULL, 16);
}

static struct file_name scores_name(const struct chain *chain, int64_t id)
{
    return file_name(STATE_FOLDER "/" SCORES_PATTERN, final_checksum(chain), id);
}

static bool publish_own_metrics(const struct chain *chain, int64_t id, const json_t *own,
                                struct error *err)
{
    const enum evaluation_data data = json_object_get(own, "test") ? ON_TEST : ON_VALIDATION;
    json_t *scores = json_object_get(own, data_name(data)),
           *metrics = metrics_label(chain, json_incref(scores), data, err);
    const struct run place =
        config_masks_scores(chain->run->config) ? private_view(chain->run) : *chain->run;
    const bool published =
        !scores || (metrics && store_publish_record(&place, final_metrics_name(id).text, metrics,
                                                    PUT_REPLACE, err));
    json_decref(metrics);
    return published;
}

/* It is given the cases of both kinds of data. Common data need none. */
static bool add_scores(struct evaluation *self, json_t *own, struct scoring scoring,
                       struct error *err)
{
    scoring.cases = trainer_has_common_data(self->trainer, self->chain->run->config)
                        ? NULL
                        : scoring.cases + scoring.data;
    json_t *scores = site_scores_take(self, scoring, err);
    return scores &&
           (json_object_set_new(own, data_name(scoring.data), scores) == 0 || fail_memory(err));
}

/* An object with those for each kind of data. */
static json_t *score_site(struct evaluation *self, int64_t id, struct cases *cases,
                          struct error *err)
{
    const struct trainer *trainer = self->trainer;
    const struct config *config = self->chain->run->config;
    const struct checkpoint *model = self->chain->current.model;

    json_t *own = json_or_fail(json_object(), err);
    const bool scored =
        own &&
        (!trainer_validates(trainer, config) ||
         add_scores(self, own, (struct scoring){id, model, ON_VALIDATION, cases}, err)) &&
        (!trainer->evaluate || trainer_final_data(trainer, config) != ON_TEST ||
         add_scores(self, own, (struct scoring){id, model, ON_TEST, cases}, err)) &&
        (!trainer->local || own_final_publish(self->chain, trainer, id, err)) &&
        (!(trainer->local || config_masks_scores(config)) ||
         publish_own_metrics(self->chain, id, own, err));
    return json_keep_if(own, scored);
}

json_t *final_scores_keep(struct evaluation *self, int64_t id, struct error *err)
{
    const struct trainer *trainer = self->trainer;
    const struct chain *chain = self->chain;
    const struct run home = private_view(chain->run);
    const enum evaluation_data data = trainer_final_data(trainer, chain->run->config);
    json_t *scores =
               trainer->evaluate
                   ? evaluate_in_full(self, (struct scoring){id, chain->current.model, data}, err)
                   : json_or_fail(json_object(), err),
           *metrics = metrics_label(chain, scores, data, err);
    const bool kept =
        metrics && (!trainer->local || own_final_publish(chain, trainer, id, err)) &&
        (json_object_set_new(metrics, "withheld", json_true()) == 0 || fail_memory(err)) &&
        store_publish_record(&home, final_metrics_name(id).text, metrics, PUT_REPLACE, err);
    return json_keep_if(metrics, kept);
}

json_t *final_scores_kept(struct storage *home, int64_t id, const json_t *final)
{
    struct error ignored;
    json_t *kept = file_read_json(home, final_metrics_name(id).text, &ignored);
    const bool is_current = json_equal(json_object_get(kept, "model_" CHECKSUM_KEY),
                                       json_object_get(final, "model_" CHECKSUM_KEY));
    return json_keep_if(kept, is_current && scores_count(kept) > 0);
}

void final_scores_add_kept(json_t *final, struct storage *home)
{
    size_t index;
    json_t *site;
    json_array_foreach (json_object_get(final, "sites"), index, site) {
        json_t *kept = site_has_scores(site)
                           ? NULL
                           : final_scores_kept(home, json_integer_at(site, "worker"), final);
        if (is_of_test_data(kept) == is_of_test_data(final))
            json_object_update_new(site, scores_brief(kept));
        json_decref(kept);
    }
}

/* Takes `pooled` over. If too few sites have test data for a sum, this one's own figures stand in.
 */
static json_t *with_own_scores(const struct chain *chain, json_t *pooled)
{
    struct storage *home = private_view(chain->run).storage;
    json_t *own = final_scores_kept(home, chain->options->ids.first, pooled);
    final_scores_add_kept(pooled, home);
    if (own && is_of_test_data(own) && (scores_count(pooled) == 0 || !is_of_test_data(pooled))) {
        json_decref(pooled);
        json_object_del(own, "worker");
        return json_with(own, "withheld", json_true());
    }
    json_decref(own);
    return pooled;
}

struct final_pass {
    struct chain *chain;
    bool *arrived;
    json_t *sites[2], *pooled[2]; /* For each kind of data. Under masks the sum is the one site. */
    struct cases cases[2];        /* Ours. */
    struct quorum_rule rule;
    enum evaluation_data headline;
    bool is_overtaken; /* Some sites have gone on, and will pool this round's validation. */
    bool has_grown;    /* More scores have come since they were pooled. */
    json_t *metrics;
};

static void note_scores(void *context, const char *name)
{
    struct final_pass *pass = context;
    int64_t numbers[2];
    if (match_numbers(name, SCORES_PATTERN, numbers) && numbers[0] == final_checksum(pass->chain) &&
        numbers[1] < (int64_t)pass->chain->options->workers && !pass->arrived[numbers[1]])
        pass->arrived[numbers[1]] = pass->has_grown = true;
}

static bool await_scores(struct final_pass *pass, struct error *err)
{
    struct waiter *waiter = pass->chain->waiter;
    struct wait wait = {STATE_FOLDER, "scores_"};
    while (storage_list(waiter->run->storage, STATE_FOLDER, note_scores, pass, err)) {
        const enum worker_state *states = worker_states(waiter->membership, NULL, pass->arrived);
        if (wait_may_end(waiter, &wait, pass->rule, states) ||
            (pass->is_overtaken = run_is_extended(waiter->run)))
            return true;
        if (!wait_pause(waiter, &wait, states, "evaluate the final model", err))
            break;
    }
    return false;
}

static bool list_scores(struct final_pass *pass, int64_t id, const json_t *file, struct error *err)
{
    if (json_object_get(file, data_name(ON_TEST)))
        pass->headline = ON_TEST;
    for (enum evaluation_data data = ON_VALIDATION; data <= ON_TEST; data++) {
        json_t *scores = json_object_get(file, data_name(data));
        if (scores_are_usable(scores, id) && json_array_append(pass->sites[data], scores) != 0)
            return fail_memory(err);
    }
    return true;
}

static bool read_scores(struct final_pass *pass, struct error *err)
{
    const struct chain *chain = pass->chain;
    pass->has_grown = false;
    for (enum evaluation_data data = ON_VALIDATION; data <= ON_TEST; data++) {
        json_array_clear(pass->sites[data]);
        json_decref(pass->pooled[data]);
        pass->pooled[data] = NULL;
    }
    for (int64_t id = 0; id < (int64_t)chain->options->workers; id++) {
        json_t *file = NULL;
        const enum load_result result =
            pass->arrived[id] ? scores_load(chain, scores_name(chain, id).text, &file, err)
                              : LOAD_ABSENT;
        const bool listed =
            (result == LOAD_OK || result == LOAD_ABSENT) && list_scores(pass, id, file, err);
        json_decref(file);
        if (!listed)
            return false;
        if (result == LOAD_ABSENT)
            emit(chain->run->events, EVENT_WARNING,
                 "the final model's figures lack worker %" PRId64 "'s, until it is started again",
                 id);
    }
    for (enum evaluation_data data = ON_VALIDATION; data <= ON_TEST; data++)
        if (json_array_size(pass->sites[data]) > 0 &&
            !(pass->pooled[data] = scores_pool(pass->sites[data], chain->run->config, err)))
            return false;
    return true;
}

static bool offer_counts(struct site_sum *sum, int64_t id, const json_t *own, struct error *err)
{
    struct checkpoint *counts = checkpoint_create(err);
    bool offered = counts != NULL;
    for (enum evaluation_data data = ON_VALIDATION; offered && data <= ON_TEST; data++)
        offered = scores_to_counts(json_object_get(own, data_name(data)), data, sum->run.config,
                                   counts, err);
    offered = offered && site_sum_offer(sum, id, counts, (struct sampled_gaussian){0}, err);
    checkpoint_destroy(counts);
    return offered;
}

/* Only one sum is ever unmasked, so a site that comes back later cannot add to it. */
static bool await_counts(struct final_pass *pass, struct site_sum *sum, struct error *err)
{
    const struct run *run = pass->chain->run;
    do {
        if (!metrics_read(pass->chain, FINAL_METRICS_FILE, &pass->metrics, err))
            return false;
        if (pass->metrics || (pass->is_overtaken = run_is_extended(run)))
            return true;
        if (!sum->total && !site_sum_poll(sum, err))
            return false;
    } while (!sum->total);
    for (enum evaluation_data data = ON_VALIDATION; data <= ON_TEST; data++)
        if (!scores_from_counts(run, sum->total, data, &pass->pooled[data], err) ||
            (pass->pooled[data] && json_array_append(pass->sites[data], pass->pooled[data]) != 0 &&
             !fail_memory(err)))
            return false;
    pass->headline = pass->pooled[ON_TEST] ? ON_TEST : ON_VALIDATION;
    if (!pass->pooled[pass->headline])
        emit(run->events, EVENT_WARNING,
             "too few sites evaluate for secure_aggregation to hide their figures in a sum, so "
             "none are pooled");
    return true;
}

static bool lists_all(const json_t *metrics, const json_t *pooled)
{
    return json_array_size(json_object_get(metrics, "sites")) >=
           json_array_size(json_object_get(pooled, "sites"));
}

/* A site that comes back later adds its figures. */
static bool is_pooled(void *context, bool *done, struct error *err)
{
    struct final_pass *pass = context;
    json_t *validation = NULL;
    json_decref(pass->metrics);
    pass->metrics = NULL;
    const bool read = metrics_read(pass->chain, FINAL_METRICS_FILE, &pass->metrics, err) &&
                      validation_read(pass->chain, &validation, err);
    *done = pass->metrics && lists_all(pass->metrics, pass->pooled[pass->headline]) &&
            (json_object_get(pass->metrics, INTERVALS_KEY) ||
             !json_object_get(pass->pooled[pass->headline], INTERVALS_KEY)) &&
            (pass->is_overtaken || lists_all(validation, pass->pooled[ON_VALIDATION]));
    json_decref(validation);
    return read;
}

static json_t *pool(const struct final_pass *pass, enum evaluation_data data, struct error *err)
{
    return metrics_label(pass->chain,
                         pass->pooled[data]
                             ? json_incref(pass->pooled[data])
                             : scores_of_nothing(pass->chain->run->config->task, err),
                         data, err);
}

static bool publish_pooled(void *context, struct error *err)
{
    struct final_pass *pass = context;
    json_decref(pass->metrics);
    if (!(pass->metrics = pool(pass, ON_VALIDATION, err)) ||
        (pass->pooled[ON_VALIDATION] && !pass->is_overtaken &&
         !validation_publish(pass->chain, pass->metrics, err)))
        return false;
    if (pass->headline == ON_TEST) {
        json_decref(pass->metrics);
        pass->metrics = pool(pass, ON_TEST, err);
    }
    return pass->metrics && store_publish_record(pass->chain->run, FINAL_METRICS_FILE,
                                                 pass->metrics, PUT_REPLACE, err);
}

/* A site without figures says so, or the others would wait until it has left. */
static bool gather(struct evaluation *self, struct final_pass *pass, struct federation *federation,
                   struct site_loader loader, struct error *err)
{
    const struct chain *chain = self->chain;
    const struct id_range ids = chain->options->ids;
    const bool is_masked = config_masks_scores(chain->run->config),
               is_summed = is_masked && *checkpoint_text(chain->current.model, MASKED_SCORES_KEY);
    struct site_sum sum = {0};
    bool done = !is_summed || site_sum_start(&sum, federation,
                                             (struct sum_plan){"the final figures", "", true}, err);
    for (int64_t id = ids.first; done && id <= ids.last; id++) {
        json_t *own =
            loader.load(loader.context, id, err) ? score_site(self, id, pass->cases, err) : NULL;
        done = own &&
               (is_masked ? !is_summed || !chain->sampled[id] || offer_counts(&sum, id, own, err)
                          : store_publish_record(chain->run, scores_name(chain, id).text, own,
                                                 PUT_REPLACE, err));
        json_decref(own);
    }
    done = done && (is_masked ? !is_summed || await_counts(pass, &sum, err)
                              : !self->trainer->evaluate ||
                                    (await_scores(pass, err) && read_scores(pass, err)));
    site_sum_release(&sum);
    return done;
}

/* Marks the ids that the final figures are of. Gives a name for them, and for those that the
 * thresholds are of. */
static struct hex mark_pooled(const struct final_pass *pass, bool *ids)
{
    struct hasher hasher;
    size_t index;
    const json_t *site;
    hash_begin(&hasher, "fedavg sites");
    for (enum evaluation_data data = ON_VALIDATION; data <= ON_TEST; data++) {
        hash_text(&hasher, data_name(data));
        json_array_foreach (json_object_get(pass->pooled[data], "sites"), index, site) {
            ids[json_integer_at(site, "worker")] |= data == pass->headline;
            hash_number(&hasher, json_integer_at(site, "worker"));
        }
    }
    return hash_end(&hasher);
}

static bool lacks_site(struct site_sum *sum)
{
    struct membership *membership = &sum->federation->membership;
    const enum worker_state *states = worker_states(membership, sum->plan.expected, NULL);
    bool lacks = false;
    for (size_t id = 0; id < membership->options->workers; id++)
        lacks |= states[id] == AWAITED_GONE && !sum->arrived[id];
    return lacks;
}

/* It needs every site that was pooled. Where the run need not wait for one that has gone, it ends
 * without. Sites that have pooled different scores would wait for each other, so it also ends when
 * more have come. */
static bool sum_resampled(struct final_pass *pass, struct site_sum *sum, struct evidence evidence,
                          bool waits, struct error *err)
{
    const struct run *run = pass->chain->run;
    const int64_t id = pass->chain->options->ids.first;
    struct checkpoint *counts = checkpoint_create(err);
    bool going = counts &&
                 (sum->total || !sum->plan.expected[id] ||
                  clinical_resample(&pass->cases[pass->headline], id, evidence, counts, err)) &&
                 (!(sum->plan.is_masked ? pass->chain->sampled : sum->plan.expected)[id] ||
                  site_sum_offer(sum, id, counts, (struct sampled_gaussian){0}, err));
    checkpoint_destroy(counts);
    for (bool ends = false; going && !sum->total && !ends;) {
        const bool was_lacking = !waits && lacks_site(sum);
        going = site_sum_poll(sum, err) &&
                (sum->total || sum->plan.is_masked ||
                 storage_list(run->storage, STATE_FOLDER, note_scores, pass, err));
        ends = pass->has_grown || (was_lacking && lacks_site(sum)) ||
               (pass->is_overtaken = run_is_extended(run));
    }
    return going;
}

/* Intervals and thresholds take a second sum, since each site's part depends on the pooled scores.
 */
static bool complete(struct final_pass *pass, struct federation *federation, struct error *err)
{
    const struct config *config = federation->run.config;
    const bool is_masked = config_masks_scores(config);
    const struct evidence evidence = {
        whole_scores(pass->sites[pass->headline]),
        whole_scores(pass->headline == ON_TEST ? pass->sites[ON_VALIDATION] : NULL)};
    struct site_sum sum = {0};
    bool ids[MAX_WORKERS] = {0}, done = true, was_pooled;
    if (clinical_is_resampled(evidence) && !pass->is_overtaken) {
        const struct hex sites = mark_pooled(pass, ids);
        const struct sum_plan plan = {"the intervals", sites.text, is_masked, ids, {SIZE_MAX, -1}};
        const bool waits = is_masked ? config_waits_for_all(config)
                                     : pass->rule.min_workers == federation->options->workers;
        done = is_pooled(pass, &was_pooled, err) && site_sum_start(&sum, federation, plan, err) &&
               sum_resampled(pass, &sum, evidence, waits && !was_pooled, err);
        if (done && !sum.total && !was_pooled && !pass->is_overtaken && !pass->has_grown)
            emit(federation->run.events, EVENT_WARNING,
                 "a site has gone since it scored the final model, so the figures have no "
                 "intervals");
    }
    done = done && clinical_complete(pass->pooled[pass->headline], evidence, sum.total, err);
    for (enum evaluation_data data = ON_VALIDATION; data <= ON_TEST; data++)
        scores_drop_histograms(pass->pooled[data]);
    site_sum_release(&sum);
    json_decref(evidence.sites);
    json_decref(evidence.validation);
    return done;
}

json_t *final_scores_pool(struct evaluation *self, struct federation *federation,
                          struct site_loader loader, struct error *err)
{
    const struct config *config = federation->run.config;
    struct final_pass pass = {self->chain,
                              allocate(federation->options->workers, sizeof(bool), err),
                              {json_or_fail(json_array(), err), json_or_fail(json_array(), err)},
                              .rule = usual_quorum(federation->options)};
    /* A program of the user's own may well leave without any figures, and must not block the end.
     */
    if (!trainer_has_test_data(self->trainer, config))
        pass.rule.min_workers = 1;
    const struct leader_task task = {"pool the final figures", "metrics_", is_pooled,
                                     publish_pooled, &pass};
    bool pooled = pass.arrived && pass.sites[ON_VALIDATION] && pass.sites[ON_TEST] &&
                  gather(self, &pass, federation, loader, err) && complete(&pass, federation, err);
    while (pooled && pass.has_grown)
        pooled = read_scores(&pass, err) && complete(&pass, federation, err);
    pooled = pooled && (!self->trainer->evaluate || run_once(self->chain->waiter, &task, err));
    json_t *metrics = !pooled                   ? NULL
                      : self->trainer->evaluate ? json_incref(pass.metrics)
                                                : json_or_fail(json_object(), err);
    for (enum evaluation_data data = ON_VALIDATION; data <= ON_TEST; data++) {
        json_decref(pass.sites[data]);
        json_decref(pass.pooled[data]);
        cases_release(&pass.cases[data]);
    }
    json_decref(pass.metrics);
    free(pass.arrived);
    return metrics && config_masks_scores(config)
               ? json_or_fail(with_own_scores(self->chain, metrics), err)
               : metrics;
}
