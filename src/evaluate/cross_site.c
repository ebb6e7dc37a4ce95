#include "evaluate/cross_site.h"

#include <stdlib.h>

#include "evaluate/pooling.h"
#include "run/join.h"
#include "update/update.h"

struct crossing {
    struct evaluation *evaluation;
    const struct federation_options *options;
    const struct run *run;
    struct checkpoint *whole; /* A view of the trainer's tensors. */
    bool *arrived;
    json_t *cells;
};

static bool has_own_finals(const struct crossing *self)
{
    return self->evaluation->trainer->local || !self->options->scheme->aggregates;
}

/* Where all end with the same model, a site's last is its last update. */
static struct file_name model_name(const struct crossing *self, int64_t id)
{
    return has_own_finals(self) ? final_model_name(id)
                                : file_name(UPDATE_PATTERN, id, self->run->round - 1);
}

static bool await_models(struct crossing *self, struct error *err)
{
    struct waiter *waiter = self->evaluation->chain->waiter;
    const struct name last = name_of("%" PRId64, self->run->round - 1);
    struct wait wait = {"", "model_"};
    while (folder_refresh(self->run->storage, "", err)) {
        for (size_t id = 0; id < self->options->workers; id++)
            self->arrived[id] =
                self->arrived[id] ||
                store_header_has(self->run, model_name(self, (int64_t)id).text, "round", last.text);
        const enum worker_state *states = worker_states(waiter->membership, NULL, self->arrived);
        if (!has_own_finals(self) ||
            wait_may_end(waiter, &wait, usual_quorum(waiter->options), states) ||
            run_is_extended(self->run))
            return true;
        if (!wait_pause(waiter, &wait, states, "finish, for cross_site", err))
            break;
    }
    return false;
}

/* An update may be encoded against the last round's parent. */
static enum load_result load_update(const struct crossing *self, int64_t id, struct error *err)
{
    const struct pipeline *pipeline = self->evaluation->chain->pipeline;
    const int64_t round = self->run->round - 1;
    struct checkpoint *file = checkpoint_outline(pipeline_sends(pipeline, MODEL), err),
                      *base = checkpoint_outline(pipeline->plain[MODEL], err), *model = NULL;
    enum load_result result =
        file && base ? store_load(self->run, model_name(self, id).text, round, file, err)
                     : LOAD_FAILED;
    if (result == LOAD_OK && pipeline->encoder)
        result =
            store_load(self->run, run_model_name(self->run, round - 1).text, round - 1, base, err);
    if (result == LOAD_OK && !((model = pipeline_receive(pipeline, MODEL, file, base, err)) &&
                               checkpoint_copy(self->whole, model, err)))
        result = err->kind == ERROR_STALE ? LOAD_STALE : LOAD_FAILED;
    checkpoint_destroy(model);
    checkpoint_destroy(base);
    checkpoint_destroy(file);
    return result;
}

static enum load_result load(const struct crossing *self, int64_t id, struct error *err)
{
    enum load_result result = LOAD_STALE;
    while (result == LOAD_STALE) {
        if (!check_cancelled(self->evaluation->chain->waiter->heartbeat, err))
            return LOAD_FAILED;
        result = has_own_finals(self) ? store_load(self->run, model_name(self, id).text,
                                                   self->run->round - 1, self->whole, err)
                                      : load_update(self, id, err);
    }
    return result;
}

static bool add_cell(struct crossing *self, int64_t model, int64_t site, enum evaluation_data data,
                     json_t *scores, struct error *err)
{
    json_t *cell =
               json_pack("{sI sI ss sI}", "model", (json_int_t)model, "worker", (json_int_t)site,
                         "data", data_name(data), "samples", (json_int_t)scores_count(scores)),
           *brief = scores_brief(scores);
    const bool added = cell && brief && json_merge(cell, brief, KEEP_EXISTING) &&
                       json_array_append(self->cells, cell) == 0;
    json_decref(brief);
    json_decref(cell);
    return added || fail_memory(err);
}

/* On the test data, or else on the validation data. */
static bool score(struct crossing *self, int64_t model, int64_t site, struct error *err)
{
    const enum load_result result = load(self, model, err);
    if (result != LOAD_OK)
        return result == LOAD_ABSENT;
    struct scoring scoring = {site, self->whole,
                              trainer_final_data(self->evaluation->trainer, self->options->config),
                              .is_open = true};
    json_t *scores = evaluate(self->evaluation, scoring, err), *entry;
    if (scores && scores_count(scores) == 0 && !json_object_get(scores, SMALL_CELLS_KEY)) {
        json_decref(scores);
        scoring.data = ON_VALIDATION;
        scores = evaluate(self->evaluation, scoring, err);
    }
    bool added =
        scores && (site == EVERY_ID || add_cell(self, model, site, scoring.data, scores, err));
    size_t index;
    json_array_foreach (json_object_get(scores, "sites"), index, entry)
        added = added &&
                add_cell(self, model, json_integer_at(entry, "worker"), scoring.data, entry, err);
    json_decref(scores);
    return added;
}

static bool give_back(struct crossing *self, int64_t id, struct error *err)
{
    const struct trainer *trainer = self->evaluation->trainer;
    if (!trainer->is_external)
        return true;
    if (!has_own_finals(self))
        return checkpoint_copy(trainer->layout->state_dict, self->evaluation->chain->current.model,
                               err);
    return load(self, id, err) == LOAD_OK || fail_within(err, "this site's final model");
}

static bool score_all(struct crossing *self, int64_t id, struct error *err)
{
    if (trainer_has_common_data(self->evaluation->trainer, self->options->config))
        return score(self, id, EVERY_ID, err);
    if (!await_models(self, err))
        return false;
    heartbeat_report(self->evaluation->chain->waiter->heartbeat, "testing", NULL);
    for (int64_t other = 0; other < (int64_t)self->options->workers; other++) {
        const size_t before = json_array_size(self->cells);
        if (self->arrived[other] && !score(self, other, id, err))
            return false;
        if (json_array_size(self->cells) == before)
            emit(self->run->events, EVENT_WARNING, "cross_site lacks %s",
                 model_name(self, other).text);
    }
    return give_back(self, id, err);
}

bool cross_site_publish(struct evaluation *evaluation, int64_t id, struct error *err)
{
    const struct chain *chain = evaluation->chain;
    const struct trainer *trainer = evaluation->trainer;
    const struct federation_options *options = chain->options;
    struct crossing self = {evaluation,
                            options,
                            chain->run,
                            local_tensors_join(trainer->local ? trainer->local->view : NULL,
                                               trainer->layout->state_dict, err),
                            allocate(options->workers, sizeof(bool), err),
                            json_or_fail(json_array(), err)};
    const bool published =
        self.whole && self.arrived && self.cells && score_all(&self, id, err) &&
        store_publish_new(chain->run, file_name(CROSS_SITE_PATTERN, id).text,
                          json_pack("{sI ss sO}", "round", (json_int_t)chain->run->round - 1,
                                    "model_" CHECKSUM_KEY, chain->run->parent, "cells", self.cells),
                          PUT_REPLACE, err);
    json_decref(self.cells);
    free(self.arrived);
    checkpoint_destroy(self.whole);
    return published;
}
