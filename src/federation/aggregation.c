#include "federation/aggregation.h"

#include "federation/incidents.h"
#include "federation/screening.h"
#include "run/id_ranges.h"

/* Of a large model, updates are kept open and summed a slice at a time; but not more than so many.
 */
enum { MAX_OPEN_UPDATES = 500, STALE_TRIES = 5 };

static bool ask_method(void *context, const struct reduction *reduction, struct error *err)
{
    struct aggregation *self = context;
    return method_aggregate(self->asker, self->chain, &self->intake, reduction, err);
}

bool aggregation_start(struct aggregation *self, struct chain *chain, struct own_rule own_rule,
                       struct asker asker, struct error *err)
{
    const struct config *config = chain->run->config;
    *self = (struct aggregation){chain, strategy_options_from(config), asker};
    self->strategy.own_rule = own_rule;
    self->strategy.revision =
        (struct revision){config->method.aggregates ? ask_method : NULL, self};
    const bool sums_early =
        !is_robust(self->strategy.strategy) && !own_rule.combine && !config->method.needs_updates &&
        (!chain->pipeline->spills || config_drawn_workers(config) > MAX_OPEN_UPDATES);
    return intake_start(&self->intake, chain->run, chain->pipeline, sums_early, err);
}

void aggregation_release(struct aggregation *self)
{
    intake_release(&self->intake);
    json_decref(self->arrived);
}

void aggregation_reset(struct aggregation *self)
{
    intake_reset(&self->intake);
    self->next_id = 0;
    self->next_late = 0;
}

static bool add_late_updates(struct aggregation *self, struct error *err)
{
    const struct backlog *backlog = &self->chain->backlog;
    for (; self->next_late < backlog->count && backlog->items[self->next_late].id == self->next_id;
         self->next_late++) {
        struct late_update *late = &backlog->items[self->next_late];
        enum load_result result = late->is_usable ? LOAD_STALE : LOAD_ABSENT;
        for (int tries = 0; result == LOAD_STALE && tries < STALE_TRIES; tries++)
            result = intake_add_file(&self->intake, late->id, late->round, err);
        if (result == LOAD_FAILED)
            return false;
        late->is_usable = result == LOAD_OK;
    }
    return true;
}

bool aggregation_accumulate(struct aggregation *self, bool closing, struct error *err)
{
    const struct chain *chain = self->chain;
    const json_t *members = self->intake.members;
    if (!closing && config_max_staleness(chain->run->config) > 0) /* An older one may yet come. */
        return true;
    for (; self->next_id < chain->run->config->num_partitions; self->next_id++) {
        if (!add_late_updates(self, err))
            return false;
        if (!chain->sampled[self->next_id])
            continue;
        size_t next = json_array_size(members);
        const enum load_result result =
            chain->delivered[self->next_id]
                ? intake_add_file(&self->intake, self->next_id, chain->run->round, err)
                : LOAD_ABSENT;
        chain->delivered[self->next_id] = false;
        if (result == LOAD_FAILED || (result != LOAD_OK && !closing))
            return result != LOAD_FAILED;
        /* A file may stand for a range of ids. */
        for (; next < json_array_size(members); next++)
            chain->delivered[self->next_id =
                                 json_integer_at(json_array_get(members, next), "worker")] = true;
    }
    return true;
}

static bool compute(void *context, struct global_model result, struct error *err)
{
    struct aggregation *self = context;
    struct chain *chain = self->chain;
    struct reduction reduction = intake_reduction(&self->intake, self->strategy);
    if (self->chosen) {
        reduction.terms = self->chosen;
        reduction.count = 1;
    }
    reduction.state = chain->current.server_state;
    reduction.result = result.model;
    reduction.next_state = result.server_state;
    if (pipeline_close(chain->pipeline, reduction, chain->change, err))
        return true;
    if (err->kind != ERROR_DIVERGED)
        return false;
    struct error ignored;
    json_t *incidents = incidents_read(result.model, &ignored);
    err->kind = ERROR_FAILED;
    error_prefix(err, "combining %s overflowed", run_describe(chain->run).text);
    incidents_explain(incidents, "lower server_learning_rate", err);
    json_decref(incidents);
    return false;
}

/* The model's metadata go out first, and must name the update that counts. */
static bool choose(struct aggregation *self, struct error *err)
{
    const struct strategy *strategy = self->strategy.strategy;
    struct reduction reduction = intake_reduction(&self->intake, self->strategy);
    reduction.result = reduction.parent;
    if (!strategy->choose || !(self->chosen = strategy->choose(&reduction, err)))
        return !strategy->choose;
    size_t larger = 0;
    for (size_t i = 0; i < reduction.count; i++)
        larger += 2 * self->chosen->weights.statistics < reduction.terms[i].weights.statistics;
    if (2 * larger > reduction.count)
        emit(self->chain->run->events, EVENT_WARNING,
             "%s has chosen the model of a site with under half the samples of most; it favours "
             "those that take few steps, and local_steps gives all as many",
             strategy->name);
    return true;
}

static double weight_of(const struct aggregation *self, size_t index)
{
    if (self->chosen)
        return self->chosen == (struct contribution *)self->intake.terms.data + index;
    return update_weights(self->chain->run->config, json_array_get(self->intake.members, index))
        .statistics;
}

static bool list_contributors(const struct aggregation *self, struct checkpoint *model,
                              struct error *err)
{
    json_t *contributors = contributors_of(self->intake.members, err), *entry;
    double samples = 0, total = 0;
    size_t index;
    bool listed = contributors != NULL;
    json_array_foreach (contributors, index, entry) {
        samples += json_number_at(entry, "samples");
        total += weight_of(self, index);
    }
    json_array_foreach (contributors, index, entry)
        listed &=
            json_object_set_new(entry, "weight", json_real(weight_of(self, index) / total)) == 0;
    listed = (listed || fail_memory(err)) &&
             checkpoint_set_number(model, "samples", samples, err) &&
             checkpoint_set_json(model, "contributors", contributors, err) &&
             (!is_robust(self->strategy.strategy) ||
              checkpoint_set_number(model, TRIMMED_KEY,
                                    (double)trimmed_count(&self->strategy, index), err));
    json_decref(contributors);
    return listed;
}

/* Nothing here may depend on who is leading, or when: racing leaders should write the same file.
 * Nor may it tell of a secret draw. */
static bool label_model(struct aggregation *self, struct checkpoint *model, struct error *err)
{
    const struct chain *chain = self->chain;
    json_t *notes = self->intake.notes;
    update_strip_metadata(notes);
    if (!checkpoint_copy_metadata(model, chain->current.model, err))
        return false;
    json_object_del(model->metadata, ATTEMPT_KEY);
    json_object_del(model->metadata, ROUND_FIGURES_KEY);
    return (json_merge(model->metadata, notes, KEEP_EXISTING) || fail_memory(err)) &&
           store_label(chain->run, model, err) &&
           guarantee_include(model, &(struct checkpoint){.metadata = notes}, err) &&
           stop_at_budget(model, chain->run->round, err) &&
           (chain->run->config->privacy == PRIVACY_CENTRAL ||
            list_contributors(self, model, err)) &&
           backlog_settle(&chain->backlog, chain->delivered, model, err) &&
           incidents_note_round(&chain->backlog, chain->sampled, self->arrived, model, err);
}

/* No term can be taken out of a sum without a trace, so the updates are read again. */
static bool screen(struct aggregation *self, struct error *err)
{
    json_decref(self->arrived);
    self->arrived = json_array();
    if (json_array_extend(self->arrived, self->intake.members) != 0)
        return fail_memory(err);
    json_t *kept = screen_updates(self->chain->run, &self->strategy, self->arrived, err);
    enum load_result result = kept ? LOAD_OK : LOAD_FAILED;
    if (kept && json_array_size(kept) < json_array_size(self->arrived) &&
        (result = intake_replay(&self->intake, kept, err)) == LOAD_OK &&
        !intake_check(&self->intake, kept, err))
        result = err->kind == ERROR_DAMAGED ? LOAD_STALE : LOAD_FAILED;
    json_decref(kept);
    return result == LOAD_OK ||
           (result != LOAD_FAILED && fail_stale(err, "the round's updates have changed"));
}

static void count_traffic(const struct aggregation *self)
{
    const struct federation_options *options = self->chain->options;
    size_t index;
    const json_t *entry;
    json_array_foreach (self->arrived, index, entry) {
        const int64_t id = json_integer_at(entry, "worker");
        if (json_object_get(entry, SUMMED_IN_KEY) ? !is_own_id(options, id)
                                                  : id != options->ids.first)
            self->chain->run->bytes_received += (uint64_t)json_integer_at(entry, "bytes");
    }
}

bool aggregation_finish(struct aggregation *self, struct error *err)
{
    struct chain *chain = self->chain;
    json_object_clear(chain->spare.server_state->metadata);
    if (!screen(self, err) || !choose(self, err) || !chain_fetch_state(chain, err))
        return false;
    count_traffic(self);
    return label_model(self, chain->spare.model, err) &&
           (chain->keeping == IN_THEIR_FILES || compute(self, chain->spare, err));
}

bool aggregation_commit(struct aggregation *self, struct error *err)
{
    return chain_append(self->chain, (struct producer){compute, self}, err);
}
