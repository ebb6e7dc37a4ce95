#include "federation/aggregation.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "aggregate/staleness.h"
#include "federation/recombine.h"
#include "update/compressed_rounds.h"

enum { STALE_TRIES = 5 };

bool aggregation_start(struct aggregation *self, struct chain *chain,
                       struct strategy_options strategy, struct codec *codec,
                       const struct checkpoint *state_delta, struct checkpoint *sum,
                       struct error *err)
{
    const struct config *config = chain->waiter->options->config;
    const bool sums =
        !chain->streams && !needs_all_updates(strategy.strategy) && !strategy.own_rule.combine;
    *self = (struct aggregation){chain, config, codec, strategy, .sum = sum};
    if (sums && !(self->models = aggregator_create(strategy, chain->current.model, err)))
        return false;
    if (config_is_asynchronous(config) &&
        !(self->base = checkpoint_like(chain->current.model, err)))
        return false;
    self->state_deltas =
        aggregator_create((struct strategy_options){&fedavg_strategy}, state_delta, err);
    self->state_delta = checkpoint_like(state_delta, err);
    self->contributions =
        allocate((size_t)config->num_partitions, sizeof *self->contributions, err);
    self->contributors = json_or_fail(json_array(), err);
    self->scores = json_or_fail(json_array(), err);
    self->notes = json_or_fail(json_object(), err);
    return self->state_deltas && self->state_delta && self->contributions && self->contributors &&
           self->scores && self->notes;
}

void aggregation_release(struct aggregation *self)
{
    aggregator_destroy(self->models);
    aggregator_destroy(self->state_deltas);
    checkpoint_destroy(self->state_delta);
    checkpoint_destroy(self->base);
    free(self->contributions);
    json_decref(self->contributors);
    free(self->measured.data);
    json_decref(self->scores);
    json_decref(self->notes);
}

static void empty_sums(struct aggregation *self)
{
    if (self->models)
        aggregator_reset(self->models);
    aggregator_reset(self->state_deltas);
    json_array_clear(self->contributors);
    json_array_clear(self->scores);
    json_object_clear(self->notes);
    self->next_id = self->samples = 0;
    self->next_late = 0;
}

void aggregation_reset(struct aggregation *self)
{
    empty_sums(self);
    self->change = (struct extremes){0};
    self->measured.size = 0;
}

/* A change that is finite shows that the update is, which saves a pass over it. */
static bool measure(void *context, const struct checkpoint *update, struct error *err)
{
    struct aggregation *self = context;
    struct reopened file = {0};
    struct extremes *change = &self->change;
    const struct checkpoint *parent = chain_open(self->chain, &file, err);
    const bool measured = parent && largest_change(parent, update, change, err),
               doubtful = measured ? !isfinite(change->parameter + change->statistic)
                                   : parent && err->kind == ERROR_DAMAGED;
    const bool confirmed = !doubtful || store_confirm(self->chain->run, &file, err);
    stored_close(&file.stored);
    return measured && confirmed && (!doubtful || checkpoint_check_finite(update, err));
}

static enum load_result reject(const struct run *run, int64_t id, enum event_type event,
                               struct error *err)
{
    const struct file_name name = file_name(UPDATE_PATTERN, id, run->round);
    error_prefix(err, "%s/%s", run->storage->path, name.text);
    return store_handle_failure(run, name.text, event, err);
}

/* `run` is in the update's round, which began from `base`. */
static enum load_result receive(struct aggregation *self, const struct run *run,
                                const struct checkpoint *base, struct update *update,
                                struct checkpoint *plain, struct error *err)
{
    const struct file_name name = file_name(UPDATE_PATTERN, update->worker, run->round);
    const enum load_result result =
        self->chain->streams ? store_visit(run, name.text, run->round, update->tensors,
                                           (struct visitor){measure, self}, err)
                             : store_load_pair(run, name.text, run->round, update->tensors,
                                               update->state_delta, err);
    if (result != LOAD_OK)
        return result;
    const bool labelled = update_read_metadata(update, err),
               orphaned = labelled && !store_follows_parent(run, update->tensors);
    if (orphaned && !chain_is_current(self->chain)) /* Then it is we who are behind. */
        return LOAD_STALE;
    if (orphaned)
        error_set(err, ERROR_DAMAGED, 0, "it continues from model %s, not from %s", update->base,
                  run->parent);
    else if (labelled && codec_decode(self->codec, *update, base, plain, err))
        return LOAD_OK;
    return reject(run, update->worker, orphaned ? EVENT_ORPHANED : EVENT_QUARANTINED, err);
}

static bool keep_scores(struct aggregation *self, json_t *scores, int64_t id, struct error *err)
{
    return !scores_are_usable(scores, id) || json_array_append(self->scores, scores) == 0 ||
           fail_memory(err);
}

static bool note_scores(struct aggregation *self, const struct update *update, struct error *err)
{
    json_t *scores;
    const bool noted = update_read_attached(update->tensors, SCORES_KEY, &scores, err) &&
                       keep_scores(self, scores, update->worker, err);
    json_decref(scores);
    return noted;
}

/* Gives its entry among the contributors, or NULL. */
static json_t *enter(struct aggregation *self, const struct update *update, struct error *err)
{
    /* Sum in id order: the order of arrival must not change the model's bits. */
    const size_t count = json_array_size(self->contributors);
    assert(count == 0 || json_integer_at(json_array_get(self->contributors, count - 1), "worker") <
                             update->worker + config_is_asynchronous(self->config));
    json_t *entry = json_pack("{sI sI ss}", "worker", (json_int_t)update->worker, "samples",
                              (json_int_t)update->samples, CHECKSUM_KEY,
                              checkpoint_text(update->tensors, CHECKSUM_KEY));
    self->samples += update->samples;
    self->contributions[update->worker].samples = update->samples;
    const struct measured_update measured = {update->worker, update->samples, self->change};
    return json_or_fail(json_array_append_new(self->contributors, entry) == 0 ? entry : NULL,
                        err) &&
                   (self->kept || bytes_append(&self->measured, &measured, sizeof measured, err))
               ? entry
               : NULL;
}

/* What holds even of an update that is set aside. A late one's scores are of another model. */
static bool take_note(struct aggregation *self, const struct update *update, struct error *err)
{
    if (update->worker != self->chain->waiter->options->ids.first)
        self->chain->run->bytes_received +=
            update->tensors->file_bytes + update->state_delta->file_bytes;
    return guarantee_include(&(struct checkpoint){.metadata = self->notes}, update->tensors, err) &&
           (update->staleness > 0 || note_scores(self, update, err));
}

/* All but its tensors. */
static bool count_in(struct aggregation *self, const struct update *update, struct error *err)
{
    json_t *entry = enter(self, update, err);
    if (!entry ||
        (update->staleness > 0 &&
         json_object_set_new(entry, STALENESS_KEY, json_integer(update->staleness)) != 0) ||
        !json_merge(self->notes, update->tensors->metadata, KEEP_EXISTING))
        return fail_memory(err);
    aggregator_add(self->state_deltas, update->state_delta, 1);
    return take_note(self, update, err);
}

static bool is_set_aside(const struct aggregation *self, const struct update *update)
{
    const json_t *next = json_array_get(self->kept, json_array_size(self->contributors));
    return self->kept && (!next || json_integer_at(next, "worker") != update->worker ||
                          json_integer_at(next, STALENESS_KEY) != update->staleness);
}

static bool add(struct aggregation *self, const struct update *update,
                const struct checkpoint *plain, struct error *err)
{
    if (is_set_aside(self, update))
        return take_note(self, update, err);
    if (self->models)
        aggregator_add(self->models, plain, update_weight(self->config, update->samples));
    return (self->chain->streams || measure(self, plain, err)) && count_in(self, update, err);
}

static bool count_masked(void *context, int64_t id, struct checkpoint *masked, struct error *err)
{
    struct aggregation *self = context;
    struct update update = {id, .tensors = masked, .state_delta = self->state_delta};
    return update_read_metadata(&update, err) && count_in(self, &update, err);
}

bool aggregation_unmask(struct aggregation *self, const struct transcript *transcript,
                        struct error *err)
{
    aggregation_reset(self);
    memset(self->contributions, 0,
           (size_t)self->config->num_partitions * sizeof *self->contributions);
    struct checkpoint *mean = transcript_mean(transcript, self->chain->current.model,
                                              (struct survivor_visitor){count_masked, self}, err);
    if (!mean)
        return false;
    const bool is_in_line = screen_mean(self->chain, mean, err);
    aggregator_add(self->models, mean, 1);
    checkpoint_destroy(mean);
    self->next_id = self->config->num_partitions;
    return is_in_line && aggregation_finish(self, err) &&
           checkpoint_set_number(self->chain->spare.model, ATTEMPT_KEY, (double)transcript->attempt,
                                 err);
}

/* Loads the model that a round began from, and gives the run as it stood then. */
static enum load_result go_back(struct aggregation *self, int64_t round, struct run *then,
                                struct error *err)
{
    *then = *self->chain->run;
    then->round = round;
    const enum load_result result =
        store_load(then, global_model_name(-1, round - 1).text, round - 1, self->base, err);
    snprintf(then->parent, sizeof then->parent, "%s", checkpoint_text(self->base, CHECKSUM_KEY));
    return result == LOAD_OK && *then->parent_hash.text &&
                   !hash_tensors(self->base, &then->parent_hash, err)
               ? LOAD_FAILED
               : result;
}

static bool add_late(struct aggregation *self, struct late_update *late, struct error *err)
{
    const struct chain *chain = self->chain;
    struct checkpoint *plain = chain->spare.model;
    struct update update = {late->id, .tensors = codec_inbox(self->codec, plain),
                            .state_delta = self->state_delta,
                            .staleness = chain->run->round - late->round};
    struct run then;
    enum load_result result = LOAD_STALE;
    for (int tries = 0; result == LOAD_STALE && tries < STALE_TRIES; tries++) {
        result = go_back(self, late->round, &then, err);
        if (result == LOAD_OK)
            result = receive(self, &then, self->base, &update, plain, err);
    }
    late->is_usable = result == LOAD_OK;
    if (!late->is_usable)
        return result != LOAD_FAILED;
    rebase_stale_update(plain, self->base, chain->current.model, update.staleness);
    return add(self, &update, plain, err);
}

static bool add_backlog_of_next_id(struct aggregation *self, struct error *err)
{
    const struct backlog *backlog = &self->chain->backlog;
    for (; self->next_late < backlog->count && backlog->items[self->next_late].id == self->next_id;
         self->next_late++) {
        struct late_update *late = &backlog->items[self->next_late];
        if (late->is_usable && !add_late(self, late, err))
            return false;
        self->contributions[late->id].has_lost_one |= !late->is_usable;
    }
    return true;
}

static bool count_summand(struct aggregation *self, const struct update *sum, const json_t *summand,
                          struct error *err)
{
    const struct update term = {json_integer_at(summand, "worker"),
                                json_integer_at(summand, "samples"), .tensors = sum->tensors};
    while (self->next_id < term.worker)
        self->contributions[++self->next_id] = (struct contribution){0};
    self->chain->delivered[term.worker] = true;
    self->change = (struct extremes){json_number_at(summand, "largest_change"),
                                     json_number_at(summand, "statistic_change")};
    return (json_object_set_new(enter(self, &term, err), SUMMED_IN_KEY,
                                json_integer(sum->worker)) == 0 ||
            fail_memory(err)) &&
           keep_scores(self, json_object_get(summand, "scores"), term.worker, err);
}

/* Goes on to the last id of the sum. */
static enum load_result take_sum(struct aggregation *self, struct error *err)
{
    struct run *run = self->chain->run;
    struct update sum = {self->next_id, .tensors = self->sum, .state_delta = self->state_delta};
    const enum load_result result = receive(self, run, NULL, &sum, self->sum, err);
    if (result != LOAD_OK)
        return result;
    json_t *summands =
        partial_sum_summands(&sum, self->chain->sampled, self->config->num_partitions, err);
    if (!summands)
        return reject(run, sum.worker, EVENT_QUARANTINED, err);
    const size_t count = json_array_size(summands);
    aggregator_add_sum(self->models, self->sum, sum_weight(self->config, count, sum.samples));
    aggregator_add(self->state_deltas, self->state_delta, 1);
    if (!is_own_id(self->chain->waiter->options, sum.worker))
        run->bytes_received += self->sum->file_bytes;
    bool counted = json_merge(self->notes, self->sum->metadata, KEEP_EXISTING) || fail_memory(err);
    for (size_t i = 0; counted && i < count; i++)
        counted = count_summand(self, &sum, json_array_get(summands, i), err);
    json_decref(summands);
    return counted ? LOAD_OK : LOAD_FAILED;
}

static enum load_result peek_at_next(const struct aggregation *self, bool *is_sum,
                                     struct error *err)
{
    const struct run *run = self->chain->run;
    const struct file_name name = file_name(UPDATE_PATTERN, self->next_id, run->round);
    struct checkpoint *header = safetensors_peek(run->storage, name.text, err);
    if (!header)
        return store_handle_failure(run, name.text, EVENT_QUARANTINED, err);
    *is_sum = *checkpoint_text(header, SUMMANDS_KEY) != '\0';
    checkpoint_destroy(header);
    return LOAD_OK;
}

static enum load_result take_next(struct aggregation *self, struct error *err)
{
    const struct chain *chain = self->chain;
    bool is_sum = false;
    const enum load_result found = self->sum ? peek_at_next(self, &is_sum, err) : LOAD_OK;
    if (found != LOAD_OK || is_sum)
        return found == LOAD_OK ? take_sum(self, err) : found;
    struct checkpoint *plain = chain->spare.model;
    struct update update = {self->next_id, .tensors = codec_inbox(self->codec, plain),
                            .state_delta = self->state_delta};
    const enum load_result result =
        receive(self, chain->run, chain->current.model, &update, plain, err);
    return result == LOAD_OK && !add(self, &update, plain, err) ? LOAD_FAILED : result;
}

bool aggregation_accumulate(struct aggregation *self, bool closing, struct error *err)
{
    if (!closing && config_is_asynchronous(self->config)) /* Any id may yet send an older update. */
        return true;
    for (; self->next_id < self->config->num_partitions; self->next_id++) {
        bool *delivered = &self->chain->delivered[self->next_id];
        self->contributions[self->next_id] = (struct contribution){0};
        if (!self->chain->sampled[self->next_id])
            continue;
        if (!add_backlog_of_next_id(self, err))
            return false;
        const enum load_result result = *delivered ? take_next(self, err) : LOAD_ABSENT;
        *delivered = result == LOAD_OK;
        if (result == LOAD_FAILED)
            return false;
        if (!*delivered && !closing)
            break;
    }
    return true;
}

static void add_state_deltas(struct aggregation *self, struct checkpoint *server_state)
{
    aggregator_finish(self->state_deltas, NULL, NULL, self->state_delta);
    const double share =
        (double)json_array_size(self->contributors) / (double)self->config->num_partitions;
    for (size_t i = 0; i < self->state_delta->count; i++) {
        const struct tensor *mean = &self->state_delta->tensors[i];
        float *state = checkpoint_floats(server_state, "", mean->name);
        for (size_t at = 0; at < mean->count; at++)
            state[at] = (float)(state[at] + share * ((const float *)mean->data)[at]);
    }
}

static bool compute_in_memory(struct aggregation *self, struct global_model result,
                              struct error *err)
{
    const struct global_model parent = self->chain->current;
    struct checkpoint *change = self->chain->change;
    if (!global_model_fetch_state(&self->chain->current, self->chain->run, err))
        return false;
    checkpoint_copy_data(result.server_state, parent.server_state);
    if (self->models)
        aggregator_finish(self->models, parent.model, result.server_state, result.model);
    else if (!recombine(self->chain, self->strategy, self->contributors, result, err))
        return false;
    add_state_deltas(self, result.server_state);
    if (checkpoint_check_finite(result.model, err) &&
        (!change || change_make(change, result.model, parent.model, result.server_state, err)) &&
        checkpoint_check_finite(result.server_state, err))
        return true;
    err->kind = ERROR_DIVERGED;
    return false;
}

static bool compute(void *context, struct global_model result, struct error *err)
{
    struct aggregation *self = context;
    const struct run *run = self->chain->run;
    if (self->chain->streams
            ? recombine(self->chain, self->strategy, self->contributors, result, err)
            : compute_in_memory(self, result, err))
        return true;
    if (err->kind != ERROR_DIVERGED)
        return false;
    struct error ignored;
    json_t *incidents = incidents_read(result.model, &ignored);
    err->kind = ERROR_FAILED;
    error_prefix(err, "combining %s overflowed",
                 schedule_describe(&run->schedule, run->round).text);
    incidents_explain(incidents, "lower server_learning_rate", err);
    json_decref(incidents);
    return false;
}

/* Nothing here may depend on who is leading, or when: racing leaders should write the same file. */
static bool label_model(struct aggregation *self, struct checkpoint *model, struct error *err)
{
    size_t index;
    json_t *entry;
    json_array_foreach (self->contributors, index, entry) {
        double weight = weighs_equally(self->config)
                            ? 1 / (double)json_array_size(self->contributors)
                            : json_number_at(entry, "samples") / (double)self->samples;
        if (json_object_set_new(entry, "weight", json_real(weight)) != 0)
            return fail_memory(err);
    }
    update_strip_metadata(self->notes);
    if (!checkpoint_copy_metadata(model, self->chain->current.model, err) ||
        !json_merge(model->metadata, self->notes, KEEP_EXISTING))
        return fail_memory(err);
    return store_label(self->chain->run, model, err) &&
           guarantee_include(model, &(struct checkpoint){.metadata = self->notes}, err) &&
           stop_at_budget(model, self->chain->run->round, err) &&
           checkpoint_set_number(model, "samples", (double)self->samples, err) &&
           checkpoint_set_json(model, "contributors", self->contributors, err) &&
           (!self->strategy.strategy->reduce ||
            checkpoint_set_number(
                model, TRIMMED_KEY,
                (double)trimmed_count(&self->strategy, json_array_size(self->contributors)), err));
}

static bool note_incidents(const struct aggregation *self, struct checkpoint *model,
                           struct error *err)
{
    const struct chain *chain = self->chain;
    json_t *incidents = incidents_read(chain->current.model, err);
    json_object_del(model->metadata, INCIDENTS_KEY); /* The parent's may have come to an end. */
    const bool noted =
        incidents &&
        incidents_add_round(incidents, chain->run,
                            config_is_asynchronous(self->config) ? NULL : chain->sampled,
                            self->contributions, (size_t)self->next_id, err) &&
        (json_object_size(incidents) == 0 ||
         checkpoint_set_json(model, INCIDENTS_KEY, incidents, err));
    json_decref(incidents);
    return noted;
}

/* No term can be taken out of a sum without a trace, so the updates are read again. */
static bool sum_again(struct aggregation *self, struct error *err)
{
    empty_sums(self);
    return aggregation_accumulate(self, true, err) &&
           (json_equal(self->contributors, self->kept) ||
            fail_stale(err, "the round's updates have changed"));
}

static bool screen(struct aggregation *self, struct error *err)
{
    struct measured_update *updates = (void *)self->measured.data;
    const size_t count = json_array_size(self->contributors);
    const bool screened = screen_updates(self->chain, &self->strategy, updates, self->contributors,
                                         &self->kept, err) &&
                          (!self->kept || sum_again(self, err));
    for (size_t i = 0; screened && i < count; i++) {
        struct contribution *own = &self->contributions[updates[i].worker];
        if (*updates[i].excess.text) {
            own->excess = updates[i].excess.text;
            own->is_set_aside = self->kept != NULL;
        }
    }
    json_decref(self->kept);
    self->kept = NULL;
    return screened;
}

bool aggregation_finish(struct aggregation *self, struct error *err)
{
    const struct global_model result = self->chain->spare;
    assert(self->next_id == self->config->num_partitions);
    const struct chain *chain = self->chain;
    return screen(self, err) && label_model(self, result.model, err) &&
           (!config_is_asynchronous(self->config) ||
            backlog_settle(&chain->backlog, chain->delivered, (size_t)self->next_id,
                           chain->run->round, result.model, err)) &&
           note_incidents(self, result.model, err) &&
           (self->chain->streams || compute(self, result, err));
}

bool aggregation_commit(struct aggregation *self, struct error *err)
{
    return chain_append(self->chain, (struct producer){compute, self}, err);
}
