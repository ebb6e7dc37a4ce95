#include "federation/aggregation.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "checkpoint/any_format.h"

bool aggregation_start(struct aggregation *self, struct chain *chain, const struct config *config,
                       unsigned rules, struct codec *codec, const struct checkpoint *model,
                       const struct checkpoint *state_delta, struct error *err)
{
    *self = (struct aggregation){chain, config, codec};
    self->models = aggregator_create(strategy_options_from(config, rules), model, err);
    self->state_deltas =
        aggregator_create((struct strategy_options){&fedavg_strategy}, state_delta, err);
    self->state_delta = checkpoint_like(state_delta, err);
    self->contributions =
        allocate((size_t)config->num_partitions, sizeof *self->contributions, err);
    self->contributors = json_or_fail(json_array(), err);
    self->notes = json_or_fail(json_object(), err);
    return self->models && self->state_deltas && self->state_delta && self->contributions &&
           self->contributors && self->notes;
}

void aggregation_release(struct aggregation *self)
{
    aggregator_destroy(self->models);
    aggregator_destroy(self->state_deltas);
    checkpoint_destroy(self->state_delta);
    free(self->contributions);
    json_decref(self->contributors);
    json_decref(self->notes);
}

void aggregation_reset(struct aggregation *self)
{
    aggregator_reset(self->models);
    aggregator_reset(self->state_deltas);
    json_array_clear(self->contributors);
    json_object_clear(self->notes);
    self->next_id = self->samples = 0;
}

static enum load_result receive(struct aggregation *self, struct update *update,
                                struct checkpoint *plain, struct error *err)
{
    const struct run *run = self->chain->run;
    const struct file_name name = file_name(UPDATE_PATTERN, update->worker, run->round);
    const enum load_result result =
        store_load_pair(run, name.text, run->round, update->tensors, update->state_delta, err);
    if (result != LOAD_OK)
        return result;
    const bool labelled = update_read_metadata(update, err),
               orphaned = labelled && strcmp(update->base, run->parent) != 0;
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

static bool add(struct aggregation *self, const struct update *update,
                const struct checkpoint *plain, struct error *err)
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
    aggregator_add(self->models, plain, update_weight(self->config, update->samples));
    aggregator_add(self->state_deltas, update->state_delta, 1);
    self->samples += update->samples;
    self->contributions[update->worker] =
        (struct contribution){update->samples, largest_change(self->chain->current.model, plain)};
    return true;
}

bool aggregation_accumulate(struct aggregation *self, bool closing, struct checkpoint *buffer,
                            struct error *err)
{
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

/* The updates again, for strategies that need a slice of each at once. */
struct reopened {
    const struct aggregation *aggregation;
    struct stored *files;
};

static bool read_slice(void *context, size_t update, size_t tensor, size_t first, size_t count,
                       void *into, struct error *err)
{
    const struct reopened *reopened = context;
    const struct chain *chain = reopened->aggregation->chain;
    const json_t *entry = json_array_get(reopened->aggregation->contributors, update);
    struct stored *file = &reopened->files[update];
    if (!file->checkpoint) {
        struct file_name name =
            file_name(UPDATE_PATTERN, json_integer_at(entry, "worker"), chain->run->round);
        if (!stored_open(file, chain->run->storage, name.text, err))
            return false;
        if (strcmp(checkpoint_text(file->checkpoint, CHECKSUM_KEY),
                   json_text_at(entry, CHECKSUM_KEY)) != 0 ||
            !checkpoint_check_layout(file->checkpoint, chain->current.model, err))
            return fail_stale(err, "%s has been replaced", name.text);
    }
    return stored_read(file, &file->checkpoint->tensors[tensor], first, count, into, err);
}

static bool compute_model(struct aggregation *self, struct global_model result, struct error *err)
{
    const struct global_model parent = self->chain->current;
    const size_t count =
        strategy_named(self->config->strategy)->reduce ? json_array_size(self->contributors) : 0;
    struct reopened reopened = {self, allocate(count, sizeof(struct stored), err)};
    if (!reopened.files)
        return false;
    checkpoint_copy_data(result.server_state, parent.server_state);
    const bool computed = aggregator_finish(self->models, parent.model, result.server_state,
                                            result.model, read_slice, &reopened, err);
    for (size_t i = 0; i < count; i++)
        stored_close(&reopened.files[i]);
    free(reopened.files);
    /* It was sound a moment ago, and the next attempt will find out what became of it. */
    if (!computed && (error_is_absence(err) || err->kind == ERROR_DAMAGED))
        err->kind = ERROR_STALE;
    return computed;
}

static bool add_state_deltas(struct aggregation *self, struct checkpoint *server_state,
                             struct error *err)
{
    if (!aggregator_finish(self->state_deltas, NULL, NULL, self->state_delta, NULL, NULL, err))
        return false;
    const double share =
        (double)json_array_size(self->contributors) / (double)self->config->num_partitions;
    for (size_t i = 0; i < self->state_delta->count; i++) {
        const struct tensor *mean = &self->state_delta->tensors[i];
        float *state = checkpoint_floats(server_state, "", mean->name);
        for (size_t at = 0; at < mean->count; at++)
            state[at] = (float)(state[at] + share * ((const float *)mean->data)[at]);
    }
    return true;
}

/* Nothing here may depend on who is leading, or when: racing leaders should write the same file. */
static bool label_model(struct aggregation *self, struct checkpoint *model, struct error *err)
{
    size_t index;
    json_t *entry;
    json_array_foreach (self->contributors, index, entry) {
        double weight = self->config->weighting == WEIGHTING_EQUAL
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
           checkpoint_set_number(model, "samples", (double)self->samples, err) &&
           checkpoint_set_json(model, "contributors", self->contributors, err);
}

static bool check_result(const struct aggregation *self, struct global_model result,
                         json_t *incidents, struct error *err)
{
    const struct run *run = self->chain->run;
    if (checkpoint_check_finite(result.model, err) &&
        checkpoint_check_finite(result.server_state, err))
        return true;
    err->kind = ERROR_FAILED;
    error_prefix(err, "combining %s overflowed",
                 schedule_describe(&run->schedule, run->round).text);
    incidents_explain(incidents, "lower server_learning_rate", err);
    return false;
}

bool aggregation_finish(struct aggregation *self, struct global_model result, struct error *err)
{
    const struct chain *chain = self->chain;
    assert(self->next_id == self->config->num_partitions);
    if (!compute_model(self, result, err) || !add_state_deltas(self, result.server_state, err) ||
        !label_model(self, result.model, err))
        return false;
    json_t *incidents = incidents_read(chain->current.model, err);
    const bool finished = incidents &&
                          incidents_add_round(incidents, chain->run, chain->sampled,
                                              self->contributions, (size_t)self->next_id, err) &&
                          check_result(self, result, incidents, err) &&
                          (json_object_size(incidents) == 0 ||
                           checkpoint_set_json(result.model, INCIDENTS_KEY, incidents, err));
    json_decref(incidents);
    return finished;
}
