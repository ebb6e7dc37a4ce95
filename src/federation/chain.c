#include "federation/chain.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "federation/incidents.h"
#include "federation/state_index.h"
#include "federation/stretches.h"
#include "update/compressed_rounds.h"

/* A file can be out of reach for a moment, however short give_up_after is. */
enum { MIN_PATIENCE_MS = 2000 };

bool stop_at_budget(struct checkpoint *model, int64_t round, struct error *err)
{
    return checkpoint_number(model, AFFORDABLE_KEY, INFINITY) > (double)round + 1 ||
           checkpoint_set_text(model, STOPPED_KEY, "privacy_epsilon allows no more", err);
}

static struct file_name link_name(const struct chain *self, int64_t round)
{
    return global_model_name(chain_owner(self->waiter->options), round);
}

static void note_update(struct chain *self, int64_t id, int64_t round)
{
    const int64_t staleness = self->run->round - round;
    if (staleness == 0)
        self->delivered[id] = true;
    else if (staleness > 0 && self->run->rules & RULE_ASYNCHRONOUS)
        backlog_offer(&self->backlog,
                      (struct late_update){
                          id, round, staleness <= self->waiter->options->config->max_staleness});
}

static void note_entry(void *context, const char *name)
{
    struct chain *self = context;
    const struct federation_options *options = self->waiter->options;
    const int64_t owner = chain_owner(options);
    int64_t numbers[2], round = -1;
    if (match_numbers(name, METRICS_PATTERN, numbers)) {
        raise_to(&self->reached, numbers[0]);
    } else if (match_numbers(name, UPDATE_PATTERN, numbers)) {
        if (owner < 0)
            raise_to(&self->reached, numbers[1] - 1);
        if (numbers[0] == owner)
            round = numbers[1];
        else if (numbers[0] < (int64_t)options->workers)
            note_update(self, numbers[0], numbers[1]);
    } else if (owner < 0 && match_numbers(name, GLOBAL_PATTERN, numbers)) {
        round = numbers[0];
    }
    raise_to(&self->newest, round);
}

static bool list(struct chain *self, struct error *err)
{
    self->newest = self->reached = -1;
    memset(self->delivered, 0, self->waiter->options->workers * sizeof(bool));
    self->backlog.count = 0;
    if (!storage_list(self->run->storage, "", note_entry, self, err))
        return false;
    if (self->run->rules & RULE_PARTIAL_SUMS)
        stretches_extend(self->run, self->waiter->options, self->delivered);
    self->listed_at_move = self->moves;
    return backlog_sort(&self->backlog, err);
}

bool chain_is_current(const struct chain *self)
{
    const struct run *run = self->run;
    return store_header_has(run, link_name(self, run->round - 1).text, CHECKSUM_KEY, run->parent);
}

uint64_t chain_download_bytes(const struct chain *self, int64_t id)
{
    if (id == self->waiter->options->ids.first && strcmp(self->published, self->run->parent) == 0)
        return 0;
    if (self->current.change_bytes > 0) /* One that sat out the last round lacks the parent. */
        return is_sampled(self->waiter->options->config, self->run->round - 1, id)
                   ? self->current.change_bytes
                   : self->current.model->file_bytes;
    return self->current.model->file_bytes + (self->run->round > 0 && !self->current.lacks_state
                                                  ? self->current.server_state->file_bytes
                                                  : 0);
}

static void note_published(struct chain *self)
{
    snprintf(self->published, sizeof self->published, "%s",
             checkpoint_text(self->spare.model, CHECKSUM_KEY));
}

static bool publish_initial(void *context, struct error *err)
{
    struct chain *self = context;
    struct checkpoint view = self->streams ? *self->initial.room : *self->spare.model,
                      *model = &view;
    model->metadata = self->spare.model->metadata;
    json_object_clear(model->metadata);
    if (!self->initial.fill(self->initial.context, model, err))
        return false;
    if (!checkpoint_check_finite(model, err))
        return fail_within(err, "the initial model");
    const bool published = checkpoint_set_text(model, "run", self->run->name, err) &&
                           checkpoint_set_number(model, "round", -1, err) &&
                           store_publish(self->run, INITIAL_FILE, model, PUT_IF_ABSENT, err);
    note_published(self);
    return published;
}

static bool has_any_model(void *context, bool *done, struct error *err)
{
    struct chain *self = context;
    *done = file_exists(self->run->storage, INITIAL_FILE);
    if (!*done && !list(self, err))
        return false;
    *done = *done || self->newest >= 0;
    if (!*done && self->initial.find_witness && !self->run->branch)
        return self->initial.find_witness(self->initial.context, done, err) &&
               (!*done || publish_initial(self, err));
    const char *obstacle = self->waiter->options->cannot_initialize;
    return *done || !obstacle || self->run->branch ||
           membership_may_initialize(self->waiter->membership) ||
           fail_usage(err, "no worker of this run can make the initial model: %s", obstacle);
}

static bool graft(void *context, struct error *err)
{
    const struct chain *self = context;
    return self->initial.graft(self->initial.graft_context, err);
}

static enum load_result load(struct chain *self, int64_t round, struct error *err)
{
    const bool goes_on = self->change && self->run->round >= 0 && round >= self->run->round;
    if (goes_on && round == self->run->round &&
        global_model_follow(&self->spare, self->run, self->current.model, self->change))
        return LOAD_OK;
    self->spare.change_bytes = 0;
    self->spare.lacks_state = goes_on && self->spare.server_state->count > 0;
    if (goes_on)
        return store_load(self->run, link_name(self, round).text, round, self->spare.model, err);
    if (round >= 0)
        return store_load_pair(self->run, link_name(self, round).text, round, self->spare.model,
                               self->spare.server_state, err);
    struct leader_task task = {
        "publish the initial model", INITIAL_FILE, has_any_model,
        self->initial.fill && !self->initial.find_witness ? publish_initial : NULL, self};
    if (self->run->branch)
        task = (struct leader_task){"copy the model of branch_from", "model_", has_any_model, graft,
                                    self};
    if (!run_once(self->waiter, &task, err))
        return LOAD_FAILED;
    if (!self->streams)
        checkpoint_zero(self->spare.server_state);
    return store_load(self->run, INITIAL_FILE, round, self->spare.model, err);
}

static bool hash_file(void *context, const struct checkpoint *file, struct error *err)
{
    struct chain *self = context;
    return (strcmp(checkpoint_text(file, CHECKSUM_KEY),
                   checkpoint_text(self->spare.model, CHECKSUM_KEY)) == 0 ||
            fail_stale(err, "it has been replaced")) &&
           hash_tensors(file, &self->spare_hash, err);
}

static enum load_result load_and_hash(struct chain *self, int64_t round, struct error *err)
{
    const enum load_result result = load(self, round, err);
    if (result != LOAD_OK || !(self->run->rules & RULES_OF_PARENT_HASH))
        return result;
    if (self->streams)
        return store_visit(self->run, link_name(self, round).text, round, self->spare.model,
                           (struct visitor){hash_file, self}, err);
    return hash_tensors(self->spare.model, &self->spare_hash, err) ? LOAD_OK : LOAD_FAILED;
}

/* A low id may be a slow site. One that was in time for the last model is the better leader. */
static bool follow_asynchrony(struct chain *self, struct error *err)
{
    const struct backlog *backlog = &self->backlog;
    struct membership *membership = self->waiter->membership;
    if (!backlog_restart(&self->backlog, self->current.model, err))
        return false;
    membership->preferred = 0;
    for (int64_t id = (int64_t)self->waiter->options->workers - 1; id >= 0; id--)
        if (last_dealt_with(backlog->dealt_with, id) == self->run->round - 1)
            membership->preferred = id;
    return true;
}

/* `known` is the highest round whose global model we have seen any sign of. */
static bool adopt(struct chain *self, int64_t round, int64_t known, struct error *err)
{
    struct run *run = self->run;
    json_t *incidents = incidents_read(self->spare.model, err);
    if (!incidents)
        return false;
    if (round < known)
        emit(run->events, EVENT_ROLLED_BACK, "the newest model is gone, so the run goes back to %s",
             link_name(self, round).text);
    self->has_rolled_back |= round < known;
    const struct global_model loaded = self->spare;
    self->spare = self->current;
    self->current = loaded;
    self->moves++;
    run->round = round + 1;
    snprintf(run->parent, sizeof run->parent, "%s", checkpoint_text(loaded.model, CHECKSUM_KEY));
    run->parent_hash = self->spare_hash;
    sample_clients(self->waiter->options->config, run->round, self->sampled);
    memset(self->delivered, 0, self->waiter->options->workers * sizeof(bool));
    if (self->incidents)
        incidents_announce(run, self->waiter->options, self->incidents, incidents);
    json_decref(self->incidents);
    self->incidents = incidents;
    return !(run->rules & RULE_ASYNCHRONOUS) || follow_asynchrony(self, err);
}

bool chain_reload(struct chain *self, bool *moved, struct error *err)
{
    struct storage *storage = self->run->storage;
    if (!list(self, err))
        return false;
    int64_t known = self->run->round - 1, waited_ms = 0;
    for (int64_t pause_ms = 0;; pause_ms = (int64_t)min_size((size_t)pause_ms * 2 + 1, 250)) {
        const int64_t round = self->newest;
        if (self->run->round < 0)
            raise_to(&known, self->reached);
        const enum load_result result = load_and_hash(self, round, err);
        if (result == LOAD_FAILED)
            return false;
        if (result != LOAD_OK && waited_ms > MIN_PATIENCE_MS + self->waiter->options->give_up_ms)
            return fail_within(err, "gave up loading the newest model");
        if (result != LOAD_OK)
            storage->type->wait(storage, "", "model_", storage_pace(storage, pause_ms));
        waited_ms += storage_pace(storage, pause_ms);
        if (!check_cancelled(self->waiter->heartbeat, err) || !list(self, err))
            return false;
        /* A leader that slept through its round can publish it again after clean-up. But clean-up
         * needs a later round, so a model that is still the newest after we read it is genuine. */
        if (result == LOAD_OK && self->newest == round) {
            *moved =
                round != self->run->round - 1 ||
                strcmp(self->spare_hash.text, self->run->parent_hash.text) != 0 ||
                strcmp(checkpoint_text(self->spare.model, CHECKSUM_KEY), self->run->parent) != 0;
            state_index_forget(self->run->states);
            return !*moved || adopt(self, round, known, err);
        }
    }
}

bool chain_allows_glances(const struct chain *self)
{
    const struct scheme *scheme = self->waiter->options->scheme;
    return scheme->aggregates && !scheme->per_step_sync && !self->has_rolled_back;
}

static bool has_link(const struct chain *self, int64_t round)
{
    return file_exists(self->run->storage, link_name(self, round).text);
}

/* Where a round has one result, any model that follows ours is genuine. */
enum sighting chain_glance(struct chain *self, struct error *err)
{
    const int64_t round = self->run->round;
    if (!has_link(self, round))
        return has_link(self, round - 1) ? SEEN_NOTHING_NEW : SEEN_UNCLEAR;
    if (!waits_for_all(self->waiter->options->config))
        return SEEN_UNCLEAR;
    const enum load_result result = load_and_hash(self, round, err);
    if (result == LOAD_FAILED)
        return SEEN_FAILURE;
    if (result != LOAD_OK || !store_follows_parent(self->run, self->spare.model) ||
        has_link(self, round + 1))
        return SEEN_UNCLEAR;
    return adopt(self, round, round, err) ? SEEN_NEXT : SEEN_FAILURE;
}

bool chain_follow(struct chain *self, bool *moved, struct error *err)
{
    *moved = false;
    if (!list(self, err))
        return false;
    const int64_t ours = self->run->round - 1;
    if (self->newest == ours || (self->newest < ours && chain_is_current(self)))
        return true;
    return chain_reload(self, moved, err);
}

const struct checkpoint *chain_open(const struct chain *self, struct reopened *file,
                                    struct error *err)
{
    const struct run *run = self->run;
    return self->streams ? store_reopen(run, link_name(self, run->round - 1), run->parent,
                                        self->current.model, file, err)
                         : self->current.model;
}

bool chain_read(const struct chain *self, const struct checkpoint *into, struct error *err)
{
    struct reopened file = {0};
    const struct checkpoint *model = chain_open(self, &file, err);
    const bool copied = model && checkpoint_copy(into, model, err),
               due = copied || (model && err->kind == ERROR_DAMAGED),
               confirmed = due && store_confirm(self->run, &file, err);
    stored_close(&file.stored);
    return copied && confirmed;
}

bool chain_publish_copy(const struct chain *self, const char *name, json_t *metadata,
                        struct error *err)
{
    struct reopened file = {0};
    struct output output;
    const struct checkpoint *model = chain_open(self, &file, err);
    bool published = model && output_begin(&output, self->run->storage, name, err);
    if (published) {
        struct checkpoint copy = {model->tensors, model->count, .metadata = metadata};
        published = output_finish(
            &output, safetensors_write(&output, &copy, err) && store_confirm(self->run, &file, err),
            PUT_REPLACE, err);
    }
    stored_close(&file.stored);
    return published;
}

/* One pass makes both files. The sidecar is named after its checksum, once that is known. */
static bool produce_with_sidecar(struct chain *self, struct producer producer, struct error *err)
{
    struct run *run = self->run;
    const struct global_model next = self->spare;
    struct safetensors_writer writer = {0};
    struct output output;
    json_object_clear(next.server_state->metadata);
    if (!store_label(run, next.server_state, err) ||
        !output_begin(&output, run->storage, sidecar_name(next.model, run->round).text, err))
        return false;
    const bool produced = safetensors_begin(&writer, &output, next.server_state, err) &&
                          producer.produce(producer.context, next, err),
               written = safetensors_end(&writer, produced, err) &&
                         checkpoint_set_text(next.model, SIDECAR_KEY,
                                             checkpoint_text(next.server_state, CHECKSUM_KEY), err);
    snprintf(output.name, sizeof output.name, "%s", sidecar_name(next.model, run->round).text);
    run->bytes_written += output.size;
    return output_finish(&output, written, PUT_REPLACE | run_sync_flag(run), err);
}

static bool write_streamed(struct chain *self, struct output *output, struct producer producer,
                           struct error *err)
{
    const struct global_model next = self->spare;
    struct safetensors_writer writer;
    const bool has_sidecar = next.server_state->count > 0;
    if (has_sidecar && !checkpoint_set_text(next.model, SIDECAR_KEY, checksum_format(0).text, err))
        return false;
    const bool produced = safetensors_begin(&writer, output, next.model, err) &&
                          (has_sidecar ? produce_with_sidecar(self, producer, err)
                                       : producer.produce(producer.context, next, err));
    return safetensors_end(&writer, produced, err);
}

/* The put begins before the parent is checked, and clean-up cancels puts before it removes models.
 * So a leader that slept through this round fails either the check or the commit. */
static bool publish_fenced(struct chain *self, struct producer producer, struct error *err)
{
    struct run *run = self->run;
    struct output output;
    if (!output_begin_fenced(&output, run->storage, link_name(self, run->round).text, err))
        return false;
    const bool written =
        (chain_is_current(self) || fail_stale(err, "the parent of %s is gone", output.name)) &&
        (self->streams ? write_streamed(self, &output, producer, err)
                       : safetensors_write(&output, self->spare.model, err));
    run->bytes_written += output.size;
    return output_finish(&output, written, PUT_IF_ABSENT | run_sync_flag(run), err);
}

/* Under compression only a leader needs the server state, and only one who has missed a round needs
 * the whole model. */
static void note_unneeded(struct chain *self, uint64_t state_bytes, uint64_t model_bytes)
{
    const struct config *config = self->waiter->options->config;
    const bool are_rounds_missed = config->client_fraction < 1 || config_is_asynchronous(config);
    if (self->change)
        self->run->bytes_kept += state_bytes + (are_rounds_missed ? 0 : model_bytes);
}

bool chain_append(struct chain *self, struct producer producer, struct error *err)
{
    struct run *run = self->run;
    const struct global_model next = self->spare;
    bool published = store_publish_companion(run, next.model, CHANGE_KEY, self->change, err);
    const uint64_t before_state = run->bytes_written;
    published = published && (self->streams || store_publish_companion(run, next.model, SIDECAR_KEY,
                                                                       next.server_state, err));
    const uint64_t before_model = run->bytes_written;
    published = published && publish_fenced(self, producer, err);
    note_unneeded(self, before_model - before_state, run->bytes_written - before_model);
    note_published(self);
    return published || error_is_absence(err);
}

/* If every round needs an id that nobody has had yet, none has closed. Heartbeats can be lost, so
 * the other signs of a past are looked for too, and worker 0 lists in any case. */
static bool is_in_first_round(const struct chain *self)
{
    const struct federation_options *options = self->waiter->options;
    const struct run *run = self->run;
    const struct file_name signs[] = {
        file_name(RECORDS_FOLDER "/" RECORDS_PATTERN, options->ids.first), link_name(self, 0),
        file_name(METRICS_PATTERN, 0), final_model_name(-1)};
    bool is_first = chain_allows_glances(self) &&
                    config_quorum(options->config) == options->config->num_partitions &&
                    waits_for_all(options->config) && options->ids.first > 0 && !run->branch &&
                    !options->config->private_dir &&
                    !heartbeat_has_predecessor(self->waiter->heartbeat);
    for (size_t i = 0; is_first && i < COUNT_OF(signs); i++)
        is_first = !file_exists(run->storage, signs[i].text);
    return is_first;
}

/* Many workers start at once, and a listing each would cost the square of their number. */
static bool load_first_model(struct chain *self, struct error *err)
{
    struct wait wait = {"", INITIAL_FILE};
    const bool by_name = is_in_first_round(self);
    while (by_name && !has_link(self, -1) && !wait_calls_for_survey(self->waiter, &wait))
        if (!wait_quietly(self->waiter, &wait, err))
            return false;
    const enum load_result result =
        by_name && has_link(self, -1) ? load_and_hash(self, -1, err) : LOAD_ABSENT;
    if (result != LOAD_OK)
        return result != LOAD_FAILED && chain_reload(self, &(bool){false}, err);
    if (self->run->states)
        self->run->states->is_known = true;
    return adopt(self, -1, -1, err);
}

bool chain_start(struct chain *self, struct run *run, struct waiter *waiter,
                 struct global_model layout, struct initial_model initial, bool streams,
                 struct error *err)
{
    struct checkpoint *(*make)(const struct checkpoint *, struct error *) =
        streams ? checkpoint_outline : checkpoint_like;
    *self = (struct chain){run,
                           waiter,
                           initial,
                           streams,
                           {make(layout.model, err), make(layout.server_state, err)},
                           {make(layout.model, err), make(layout.server_state, err)},
                           .sampled = allocate(waiter->options->workers, sizeof(bool), err),
                           .delivered = allocate(waiter->options->workers, sizeof(bool), err)};
    if (run->rules & RULE_COMPRESSION &&
        !(self->change = change_create(waiter->options->config, layout.model, err)))
        return false;
    return self->current.model && self->current.server_state && self->spare.model &&
           self->spare.server_state && self->sampled && self->delivered &&
           load_first_model(self, err);
}

void chain_release(struct chain *self)
{
    checkpoint_destroy(self->current.model);
    checkpoint_destroy(self->current.server_state);
    checkpoint_destroy(self->spare.model);
    checkpoint_destroy(self->spare.server_state);
    checkpoint_destroy(self->change);
    backlog_release(&self->backlog);
    json_decref(self->incidents);
    free(self->sampled);
    free(self->delivered);
}
