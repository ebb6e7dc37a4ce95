#include "federation/aggregation.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "checkpoint/compare.h"
#include "federation/recombine.h"
#include "update/compressed_rounds.h"

bool aggregation_start(struct aggregation *self, struct chain *chain,
                       struct strategy_options strategy, struct codec *codec,
                       const struct checkpoint *state_delta, struct error *err)
{
    const struct config *config = chain->waiter->options->config;
    const bool sums =
        !chain->streams && !needs_all_updates(strategy.strategy) && !strategy.own_rule.combine;
    *self = (struct aggregation){chain, config, codec, strategy};
    if (sums && !(self->models = aggregator_create(strategy, chain->current.model, err)))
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
    free(self->contributions);
    json_decref(self->contributors);
    json_decref(self->scores);
    json_decref(self->notes);
}

void aggregation_reset(struct aggregation *self)
{
    if (self->models)
        aggregator_reset(self->models);
    aggregator_reset(self->state_deltas);
    json_array_clear(self->contributors);
    json_array_clear(self->scores);
    json_object_clear(self->notes);
    self->next_id = self->samples = 0;
}

/* A change that is finite shows that the update is, which saves a pass over it. */
static bool measure(void *context, const struct checkpoint *update, struct error *err)
{
    struct aggregation *self = context;
    struct reopened file = {0};
    double *change = &self->contributions[self->next_id].largest_change;
    const struct checkpoint *parent = chain_open(self->chain, &file, err);
    const bool measured = parent && largest_change(parent, update, change, err),
               doubtful = measured ? !isfinite(*change) : parent && err->kind == ERROR_DAMAGED;
    const bool confirmed = !doubtful || store_confirm(self->chain->run, &file, err);
    stored_close(&file.stored);
    return measured && confirmed && (!doubtful || checkpoint_check_finite(update, err));
}

static enum load_result receive(struct aggregation *self, struct update *update,
                                struct checkpoint *plain, struct error *err)
{
    const struct run *run = self->chain->run;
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
    else if (labelled && codec_decode(self->codec, *update, self->chain->current.model, plain, err))
        return LOAD_OK;
    error_prefix(err, "%s/%s", run->storage->path, name.text);
    return store_handle_failure(run, name.text, orphaned ? EVENT_ORPHANED : EVENT_QUARANTINED, err);
}

static bool note_scores(struct aggregation *self, const struct update *update, struct error *err)
{
    json_t *scores;
    const bool noted = update_read_attached(update->tensors, SCORES_KEY, &scores, err) &&
                       (!scores_are_usable(scores, update->worker) ||
                        json_array_append(self->scores, scores) == 0 || fail_memory(err));
    json_decref(scores);
    return noted;
}

/* All but its tensors. */
static bool count_in(struct aggregation *self, const struct update *update, struct error *err)
{
    /* Sum in id order: the order of arrival must not change the model's bits. */
    const size_t count = json_array_size(self->contributors);
    assert(count == 0 || json_integer_at(json_array_get(self->contributors, count - 1), "worker") <
                             update->worker);
    json_t *entry = json_pack("{sI sI ss}", "worker", (json_int_t)update->worker, "samples",
                              (json_int_t)update->samples, CHECKSUM_KEY,
                              checkpoint_text(update->tensors, CHECKSUM_KEY));
    if (json_array_append_new(self->contributors, entry) != 0 ||
        !json_merge(self->notes, update->tensors->metadata, KEEP_EXISTING))
        return fail_memory(err);
    aggregator_add(self->state_deltas, update->state_delta, 1);
    if (update->worker != self->chain->waiter->options->ids.first)
        self->chain->run->bytes_received +=
            update->tensors->file_bytes + update->state_delta->file_bytes;
    self->samples += update->samples;
    self->contributions[update->worker].samples = update->samples;
    return guarantee_include(&(struct checkpoint){.metadata = self->notes}, update->tensors, err) &&
           note_scores(self, update, err);
}

static bool add(struct aggregation *self, const struct update *update,
                const struct checkpoint *plain, struct error *err)
{
    if (self->models)
        aggregator_add(self->models, plain, update_weight(self->config, update->samples));
    /* An outlier's figures would go into the model's metadata, with only a share of the noise. */
    return count_in(self, update, err) &&
           (self->chain->streams || self->config->privacy == PRIVACY_CLIENT ||
            measure(self, plain, err));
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
    aggregator_add(self->models, mean, 1);
    checkpoint_destroy(mean);
    self->next_id = self->config->num_partitions;
    return aggregation_finish(self, err) &&
           checkpoint_set_number(self->chain->spare.model, ATTEMPT_KEY, (double)transcript->attempt,
                                 err);
}

bool aggregation_accumulate(struct aggregation *self, bool closing, struct error *err)
{
    struct checkpoint *buffer = self->chain->spare.model;
    for (; self->next_id < self->config->num_partitions; self->next_id++) {
        bool *delivered = &self->chain->delivered[self->next_id];
        self->contributions[self->next_id] = (struct contribution){0};
        if (!self->chain->sampled[self->next_id])
            continue;
        struct update update = {self->next_id, .tensors = codec_inbox(self->codec, buffer),
                                .state_delta = self->state_delta};
        const enum load_result result =
            *delivered ? receive(self, &update, buffer, err) : LOAD_ABSENT;
        *delivered = result == LOAD_OK;
        if (result == LOAD_FAILED || (*delivered && !add(self, &update, buffer, err)))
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
    if (!chain_fetch_state(self->chain, err))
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
           checkpoint_set_json(model, "contributors", self->contributors, err);
}

static bool note_incidents(const struct aggregation *self, struct checkpoint *model,
                           struct error *err)
{
    const struct chain *chain = self->chain;
    json_t *incidents = incidents_read(chain->current.model, err);
    const bool noted = incidents &&
                       incidents_add_round(incidents, chain->run, chain->sampled,
                                           self->contributions, (size_t)self->next_id, err) &&
                       (json_object_size(incidents) == 0 ||
                        checkpoint_set_json(model, INCIDENTS_KEY, incidents, err));
    json_decref(incidents);
    return noted;
}

bool aggregation_finish(struct aggregation *self, struct error *err)
{
    const struct global_model result = self->chain->spare;
    assert(self->next_id == self->config->num_partitions);
    return label_model(self, result.model, err) && note_incidents(self, result.model, err) &&
           (self->chain->streams || compute(self, result, err));
}

bool aggregation_commit(struct aggregation *self, struct error *err)
{
    return chain_append(self->chain, (struct producer){compute, self}, err);
}
