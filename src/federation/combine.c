/* The leader's work: checking updates, summing them, and publishing the result. */
#include <stdlib.h>
#include <string.h>

#include "checkpoint/any_format.h"
#include "federation/internal.h"

bool combination_create(struct federation *federation, const struct checkpoint *increment,
                        struct error *err)
{
    struct combination *self = &federation->combination;
    return (self->models =
                aggregator_create(federation->options.strategy, federation->model, err)) &&
           (self->increments =
                aggregator_create((struct strategy_options){&fedavg_strategy}, increment, err)) &&
           (self->increment = checkpoint_like(increment, err)) &&
           (self->contributors = json_or_fail(json_array(), err)) &&
           (self->notes = json_or_fail(json_object(), err));
}

void combination_destroy(struct combination *combination)
{
    aggregator_destroy(combination->models);
    aggregator_destroy(combination->increments);
    checkpoint_destroy(combination->increment);
    json_decref(combination->contributors);
    json_decref(combination->notes);
}

void combination_reset(struct combination *combination)
{
    aggregator_reset(combination->models);
    aggregator_reset(combination->increments);
    json_array_clear(combination->contributors);
    json_object_clear(combination->notes);
    combination->next_id = combination->samples = 0;
}

static bool check_origin(struct federation *federation, const char *name, int64_t id,
                         struct error *err)
{
    const struct checkpoint *update = federation->incoming;
    const char *path = federation->directory->path;
    double samples = checkpoint_number(update, "samples", 0);
    if (checkpoint_number(update, "worker", -1) != (double)id)
        return fail_damaged(err, "%s/%s: it was made by worker '%s'", path, name,
                            checkpoint_text(update, "worker"));
    if (!(samples >= 1 && samples <= MAX_SAMPLES && samples == floor(samples)))
        return fail_damaged(err, "%s/%s: '%s' is no count of samples", path, name,
                            checkpoint_text(update, "samples"));
    if (strcmp(checkpoint_text(update, "parent"), head_checksum(federation)) == 0)
        return true;
    if (!head_is_current(federation)) /* Then it is we who are behind. */
        return fail_system(err, ESTALE, "%s/%s", path, name);
    return fail_damaged(err, "%s/%s: it continues from model %s, not from %s", path, name,
                        checkpoint_text(update, "parent"), head_checksum(federation));
}

static enum finding fold_one(struct federation *federation, int64_t id, struct error *err)
{
    struct combination *self = &federation->combination;
    struct checkpoint *update = federation->incoming;
    const struct file_name name = file_name(UPDATE_PATTERN, id, federation->round);
    if (!store_load(federation, name.text, federation->round, update, err) ||
        !check_origin(federation, name.text, id, err) ||
        !store_load_companion(federation, name.text, update, federation->round, self->increment,
                              err))
        return store_judge(federation, name.text, err);

    int64_t samples = (int64_t)checkpoint_number(update, "samples", 0);
    json_t *entry =
        json_pack("{sI sI ss}", "worker", (json_int_t)id, "samples", (json_int_t)samples,
                  CHECKSUM_KEY, checkpoint_text(update, CHECKSUM_KEY));
    if (json_array_append_new(self->contributors, entry) != 0 ||
        json_object_update_missing(self->notes, update->metadata) != 0) {
        error_set_memory(err);
        return FOUND_ERROR;
    }
    aggregator_add(self->models, update, federation->options.equal_weights ? 1 : (double)samples);
    aggregator_add(self->increments, self->increment, 1);
    self->samples += samples;
    return FOUND;
}

bool combination_fold(struct federation *federation, bool closing, struct error *err)
{
    struct combination *self = &federation->combination;
    for (; self->next_id < federation->options.workers; self->next_id++) {
        bool *delivered = &federation->survey.delivered[self->next_id];
        if (!federation->takes_part[self->next_id])
            continue;
        enum finding finding =
            *delivered ? fold_one(federation, self->next_id, err) : FOUND_NOTHING;
        if (finding == FOUND_ERROR)
            return false;
        *delivered = finding == FOUND;
        if (!*delivered && !closing)
            break;
    }
    return true;
}

/* The updates again, for strategies that need a slice of each at once. */
struct reopened {
    struct federation *federation;
    struct stored *files;
};

static bool read_slice(void *context, size_t update, size_t tensor, size_t first, size_t count,
                       void *into, struct error *err)
{
    const struct reopened *reopened = context;
    const struct federation *federation = reopened->federation;
    const json_t *entry = json_array_get(federation->combination.contributors, update);
    struct stored *file = &reopened->files[update];
    if (!file->checkpoint) {
        struct file_name name =
            file_name(UPDATE_PATTERN, json_integer_at(entry, "worker"), federation->round);
        if (!stored_open(file, federation->directory, name.text, err))
            return false;
        if (strcmp(checkpoint_text(file->checkpoint, CHECKSUM_KEY),
                   json_text_at(entry, CHECKSUM_KEY)) != 0 ||
            !checkpoint_check_layout(file->checkpoint, federation->model, err))
            return fail_system(err, ESTALE, "%s", name.text);
    }
    return stored_read(file, &file->checkpoint->tensors[tensor], first, count, into, err);
}

static bool compute_model(struct federation *federation, struct error *err)
{
    struct combination *self = &federation->combination;
    size_t count =
        federation->options.strategy.strategy->reduce ? json_array_size(self->contributors) : 0;
    struct reopened reopened = {federation, allocate(count, sizeof(struct stored), err)};
    if (!reopened.files)
        return false;
    checkpoint_copy_data(federation->incoming_state, federation->state);
    bool computed = aggregator_finish(self->models, federation->model, federation->incoming_state,
                                      federation->incoming, read_slice, &reopened, err);
    for (size_t i = 0; i < count; i++)
        stored_close(&reopened.files[i]);
    free(reopened.files);
    return computed;
}

static bool add_increments(struct federation *federation, struct error *err)
{
    struct combination *self = &federation->combination;
    if (!aggregator_finish(self->increments, NULL, NULL, self->increment, NULL, NULL, err))
        return false;
    double share = (double)json_array_size(self->contributors) / (double)federation->workers;
    for (size_t i = 0; i < self->increment->count; i++) {
        const struct tensor *mean = &self->increment->tensors[i];
        float *state = checkpoint_find(federation->incoming_state, mean->name)->data;
        for (size_t at = 0; at < mean->count; at++)
            state[at] = (float)(state[at] + share * ((const float *)mean->data)[at]);
    }
    return true;
}

/* Nothing here may depend on who is leading, or when: racing leaders should write the same file. */
static bool label_model(struct federation *federation, struct error *err)
{
    struct combination *self = &federation->combination;
    struct checkpoint *combined = federation->incoming;
    size_t index;
    json_t *entry;
    json_array_foreach (self->contributors, index, entry) {
        double weight = federation->options.equal_weights
                            ? 1 / (double)json_array_size(self->contributors)
                            : json_number_at(entry, "samples") / (double)self->samples;
        if (json_object_set_new(entry, "weight", json_real(weight)) != 0)
            return fail_memory(err);
    }
    json_object_del(self->notes, "worker");
    return checkpoint_copy_metadata(combined, federation->model, err) &&
           (json_object_update_missing(combined->metadata, self->notes) == 0 || fail_memory(err)) &&
           store_label(federation, combined, err) &&
           checkpoint_set_number(combined, "samples", (double)self->samples, err) &&
           checkpoint_set_json(combined, "contributors", self->contributors, err);
}

static bool check_result(const struct federation *federation, struct error *err)
{
    if (checkpoint_check_finite(federation->incoming, err) &&
        checkpoint_check_finite(federation->incoming_state, err))
        return true;
    err->kind = ERROR_FAILED;
    return fail_within(err, "combining round %" PRId64 " overflowed; lower server_learning_rate",
                       federation->round);
}

/* The temporary file is made before the parent is checked, and clean-up removes temporary files
 * before models. So a leader that slept through this round fails either the check or the link. */
static bool publish_fenced(struct federation *federation, struct error *err)
{
    struct output output;
    if (!output_begin(&output, federation->directory, combined_name(federation->round).text, err))
        return false;
    bool written = (head_is_current(federation) || fail_system(err, ESTALE, "%s", output.name)) &&
                   safetensors_write(&output, federation->incoming, NULL, NULL, err);
    federation->totals.bytes_written += output.size;
    return output_finish(&output, written, PUBLISH_ONCE | durability(federation, federation->round),
                         err);
}

bool combination_publish(struct federation *federation, struct error *err)
{
    const struct federation_hooks *hooks = &federation->options.hooks;
    if (!compute_model(federation, err))
        return error_is_absence(err) || err->kind == ERROR_DAMAGED;
    return add_increments(federation, err) && check_result(federation, err) &&
           label_model(federation, err) &&
           (!hooks->annotate || hooks->annotate(hooks->context, federation->incoming,
                                                federation->incoming_state, err)) &&
           ((store_publish_companion(federation, federation->incoming, federation->incoming_state,
                                     err) &&
             publish_fenced(federation, err)) ||
            error_is_absence(err));
}
