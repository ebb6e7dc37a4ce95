#include "participant/first_model.h"

#include <string.h>

#include "update/update.h"

static struct file_name witness_name(int64_t id)
{
    return file_name(STATE_FOLDER "/" WITNESS_PATTERN, id);
}

/* With the id in it, nobody can pass ours off as theirs. */
static struct hex proof_by(const struct first_model *self, int64_t id)
{
    struct hasher hasher;
    hash_begin(&hasher, "fedavg first model");
    hash_number(&hasher, id);
    hash_text(&hasher, self->hash.text);
    return hash_end(&hasher);
}

static bool offer(struct first_model *self, struct error *err)
{
    const struct run *run = &self->federation->run;
    const int64_t id = self->federation->options->ids.first;
    if (!hash_tensors(self->trainer->layout->state_dict, &self->hash, err))
        return false;
    json_t *beat = heartbeat_read(run->storage, id),
           *record = json_pack("{ss ss}", "proof", proof_by(self, id).text, "token",
                               json_text_at(beat, "token"));
    json_decref(beat);
    return store_publish_new(run, witness_name(id).text, record, PUT_REPLACE, err);
}

/* A process that had left before we came may since have been mended. One that leaves because of
 * our offer must still count, so this comes first. */
static bool note_who_has_left(struct first_model *self, struct error *err)
{
    if (!(self->outdated = json_or_fail(json_object(), err)))
        return false;
    for (int64_t id = 0; id < (int64_t)self->federation->options->workers; id++) {
        json_t *beat = heartbeat_read(self->federation->run.storage, id);
        if (json_is_true(json_object_get(beat, "left")))
            json_object_set_new(self->outdated, json_text_at(beat, "token"), json_true());
        json_decref(beat);
    }
    return true;
}

static bool is_current(const struct first_model *self, int64_t id, const json_t *record)
{
    const char *token = json_text_at(record, "token");
    json_t *beat = heartbeat_read(self->federation->run.storage, id);
    const bool is_latest = strcmp(token, json_text_at(beat, "token")) == 0;
    json_decref(beat);
    return is_latest && !json_object_get(self->outdated, token);
}

static bool find_witness(void *context, bool *found, struct error *err)
{
    struct first_model *self = context;
    const struct run *run = &self->federation->run;
    const struct federation_options *options = self->federation->options;
    int64_t unlike = 0;
    if ((!self->outdated && !(note_who_has_left(self, err) && offer(self, err))) ||
        !folder_refresh(run->storage, STATE_FOLDER, err))
        return false;
    *found = false;
    for (int64_t id = 0; id < (int64_t)options->workers && !*found; id++) {
        json_t *record = NULL;
        if (!is_own_id(options, id) &&
            store_load_record(run, witness_name(id).text, &record, err) == LOAD_FAILED)
            return false;
        *found = strcmp(json_text_at(record, "proof"), proof_by(self, id).text) == 0;
        unlike += record && is_current(self, id, record);
        json_decref(record);
    }
    if (*found || unlike == 0 || unlike + 1 < config_min_workers(options->config))
        return true;
    return fail_usage(err,
                      "the first model is published without noise or masks, so it must not come "
                      "from any site's data; but no other site begins with these weights. Build "
                      "the model after the same seed everywhere, such as torch.manual_seed(0), and "
                      "fit nothing before joining; or name public weights in init_from");
}

static bool fill(void *context, struct checkpoint *model, struct error *err)
{
    const struct first_model *self = context;
    const struct private_side *side = &self->federation->side;
    struct global_model *spare = &self->federation->chain.spare; /* It shares the metadata. */
    return self->trainer->initialize(self->trainer->context, model, err) &&
           (!self->federation->run.config->method.selects ||
            method_select(self->trainer->asker, 0, NULL, spare, err)) &&
           (!*side->first_run ||
            (checkpoint_set_number(model, EPSILON_KEY, side->first_epsilon, err) &&
             checkpoint_set_number(model, DELTA_KEY,
                                   self->federation->options->config->privacy_delta, err)));
}

void first_model_protect(struct first_model *self, struct federation *federation,
                         const struct trainer *trainer, struct initial_model *initial)
{
    const struct federation_options *options = federation->options;
    *self = (struct first_model){federation, trainer};
    initial->fill = trainer->initialize ? fill : NULL;
    initial->context = self;
    if (options->caller_trains && !options->config->is_simulation &&
        config_keeps_ledger(options->config) && !options->config->init_from && options->workers > 1)
        initial->find_witness = find_witness;
}
