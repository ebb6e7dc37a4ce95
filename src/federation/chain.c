#include "federation/chain.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "checkpoint/scratch.h"
#include "federation/incidents.h"
#include "run/id_ranges.h"
#include "run/sampling.h"
#include "run/state_index.h"

/* A file can be out of reach for a moment, however short give_up_after is. */
enum { MIN_PATIENCE_MS = 2000 };

bool stop_at_budget(struct checkpoint *model, int64_t round, struct error *err)
{
    return checkpoint_number(model, AFFORDABLE_KEY, INFINITY) > (double)round + 1 ||
           checkpoint_set_text(model, STOPPED_KEY, "privacy_epsilon allows no more", err);
}

static void note_entry(void *context, const char *name)
{
    struct chain *self = context;
    const int64_t owner = self->run->owner, workers = self->run->config->num_partitions;
    int64_t numbers[2], round = -1;
    if (match_numbers(name, METRICS_PATTERN, numbers)) {
        raise_to(&self->reached, numbers[0]);
    } else if (match_numbers(name, UPDATE_PATTERN, numbers)) {
        if (owner < 0)
            raise_to(&self->reached, numbers[1] - 1);
        if (numbers[0] == owner)
            round = numbers[1];
        else if (numbers[0] < workers && numbers[1] == self->run->round)
            self->delivered[numbers[0]] = true;
        else if (numbers[0] < workers && numbers[1] < self->run->round)
            backlog_offer(&self->backlog, numbers[0], numbers[1]);
    } else if (owner < 0 && match_numbers(name, GLOBAL_PATTERN, numbers)) {
        round = numbers[0];
    }
    raise_to(&self->newest, round);
}

static bool list(struct chain *self, struct error *err)
{
    self->newest = self->reached = -1;
    memset(self->delivered, 0, self->options->workers * sizeof(bool));
    self->backlog.count = 0;
    if (!storage_list(self->run->storage, "", note_entry, self, err))
        return false;
    ranges_extend(self->run, self->share, self->delivered);
    self->listed_at_move = self->moves;
    return backlog_sort(&self->backlog, err);
}

uint64_t chain_download_bytes(const struct chain *self, int64_t id)
{
    const struct global_model current = self->current;
    const struct run *run = self->run;
    if (id == self->options->ids.first && strcmp(self->published, run->parent) == 0)
        return 0;
    /* One that sat out the last round lacks the parent. */
    const bool follows = current.change_bytes > 0 && is_sampled(run->config, run->round - 1, id),
               needs_state =
                   self->change ? self->pipeline->plain[SUMS]->count > 0 : !current.lacks_state;
    return (follows ? current.change_bytes : current.model->file_bytes) +
           (run->round > 0 && needs_state ? current.server_state->file_bytes : 0);
}

static void note_published(struct chain *self)
{
    snprintf(self->published, sizeof self->published, "%s",
             checkpoint_text(self->spare.model, CHECKSUM_KEY));
}

static bool publish_initial(void *context, struct error *err)
{
    struct chain *self = context;
    struct checkpoint view = self->keeping == IN_THEIR_FILES ? *self->initial.room
                                                             : *self->spare.model,
                      *model = &view;
    model->metadata = self->spare.model->metadata;
    json_object_clear(model->metadata);
    if (!self->initial.fill(self->initial.context, model, err))
        return false;
    if (!checkpoint_check_finite(model, err))
        return fail_within(err, "the initial model");
    struct run first_round = *self->run;
    first_round.round = 0;
    const bool published = store_label_round(self->run, model, -1, err) &&
                           store_publish_sidecar(&first_round, model, METHOD_STATE_KEY,
                                                 self->spare.method_state, err) &&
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
    const char *obstacle = self->options->cannot_initialize;
    return *done || !obstacle || self->run->branch ||
           membership_may_initialize(self->waiter->membership) ||
           fail_usage(err, "no worker of this run can make the initial model: %s", obstacle);
}

static bool inherit(void *context, struct error *err)
{
    const struct chain *self = context;
    return self->initial.inherit(self->initial.inherit_context, err);
}

/* Makes the round's model from its parent, its file's header and its change. If this fails, loading
 * the whole file finds out what is amiss. */
static bool follow_change(struct chain *self)
{
    const struct run *run = self->run;
    struct checkpoint *model = self->spare.model, *file;
    struct error ignored;
    const bool followed =
        store_open(run, run_model_name(run, run->round).text, run->round, &file, &ignored) ==
            LOAD_OK &&
        store_follows_parent(run, file) &&
        store_load_sidecar(run, file, CHANGE_KEY, run->round, self->change, &ignored) == LOAD_OK &&
        pipeline_apply(self->pipeline, self->change, run->model, model, &ignored) &&
        checkpoint_copy_metadata(model, file, &ignored) && safetensors_stamp(model, &ignored) &&
        strcmp(checkpoint_text(model, CHECKSUM_KEY), checkpoint_text(file, CHECKSUM_KEY)) == 0;
    if (followed) {
        model->file_bytes = file->file_bytes;
        self->spare.change_bytes =
            self->change->file_bytes + file->file_bytes - checkpoint_bytes(model);
    }
    checkpoint_destroy(file);
    return followed;
}

static enum load_result load_initial(struct chain *self, struct error *err)
{
    struct leader_task task = {
        "publish the initial model", INITIAL_FILE, has_any_model,
        self->initial.fill && !self->initial.find_witness ? publish_initial : NULL, self};
    if (self->run->branch)
        task = (struct leader_task){"copy the model of branch_from", "model_", has_any_model,
                                    inherit, self};
    json_object_clear(self->spare.server_state->metadata);
    return run_once(self->waiter, &task, err) && checkpoint_zero(self->spare.server_state, err)
               ? store_load(self->run, INITIAL_FILE, -1, self->spare.model, err)
               : LOAD_FAILED;
}

static enum load_result load_files(struct chain *self, int64_t round, struct error *err)
{
    const struct run *run = self->run;
    struct global_model *next = &self->spare;
    const struct file_name name = run_model_name(run, round);
    *next =
        (struct global_model){next->model, next->server_state, .method_state = next->method_state};
    if (round < 0)
        return load_initial(self, err);
    const enum load_result result = self->change && round == run->round && follow_change(self)
                                        ? LOAD_OK
                                        : store_load(run, name.text, round, next->model, err);
    if (result != LOAD_OK)
        return result;
    /* Where traffic counts, the state is left to whoever comes to lead. Its maker still has it. */
    const bool goes_on = run->round >= 0 && round >= run->round,
               is_spared = (self->change || self->keeping == IN_THEIR_FILES) &&
                           self->pipeline->plain[SUMS]->count == 0;
    if (!goes_on || !is_spared) {
        json_object_clear(next->server_state->metadata);
        return store_require_sidecar(run, name.text, next->model, SIDECAR_KEY, round,
                                     next->server_state, err);
    }
    next->lacks_state = next->server_state->count > 0 &&
                        (!self->change || strcmp(checkpoint_text(next->server_state, CHECKSUM_KEY),
                                                 checkpoint_text(next->model, SIDECAR_KEY)) != 0);
    return LOAD_OK;
}

static enum load_result load(struct chain *self, int64_t round, struct error *err)
{
    struct global_model *next = &self->spare;
    enum load_result result = load_files(self, round, err);
    checkpoint_destroy(next->method_state);
    next->method_state = NULL;
    if (result == LOAD_OK)
        result = store_load_method_state(self->run, run_model_name(self->run, round).text,
                                         next->model, round, &next->method_state, err);
    return result == LOAD_OK ? store_hash_parent(self->run, next->model, &self->spare_hash, err)
                             : result;
}

bool chain_fetch_state(struct chain *self, struct error *err)
{
    struct global_model *current = &self->current;
    if (!current->lacks_state)
        return true;
    const enum load_result result = store_load_sidecar(
        self->run, current->model, SIDECAR_KEY, self->run->round - 1, current->server_state, err);
    if (result != LOAD_OK)
        return result != LOAD_FAILED && fail_stale(err, "the server state is gone");
    current->lacks_state = false;
    self->run->bytes_received += current->server_state->file_bytes;
    return true;
}

/* `known` is the highest round whose global model we have seen any sign of. */
static bool adopt(struct chain *self, int64_t round, int64_t known, struct error *err)
{
    struct run *run = self->run;
    const struct global_model loaded = self->spare;
    json_t *incidents = incidents_read(loaded.model, err);
    if (!incidents)
        return false;
    if (round < known)
        emit(run->events, EVENT_ROLLED_BACK, "the newest model is gone, so the run goes back to %s",
             run_model_name(run, round).text);
    self->has_rolled_back |= round < known;
    self->spare = self->current;
    self->current = loaded;
    self->moves++;
    run_begin_round(run, round + 1, loaded.model, self->spare_hash);
    run_sample(run, self->sampled);
    self->share = share_of_work(self->options, self->sampled);
    if (shares_out_work(self->options)) /* Other processes have saved states of our new ids. */
        state_index_forget(run->states);
    memset(self->delivered, 0, self->options->workers * sizeof(bool));
    if (self->incidents)
        incidents_announce(run, self->options, self->incidents, incidents);
    json_decref(self->incidents);
    self->incidents = incidents;
    /* An open file keeps its room on the disk. */
    return (self->keeping != IN_THEIR_FILES || (checkpoint_zero(self->spare.model, err) &&
                                                checkpoint_zero(self->spare.server_state, err))) &&
           backlog_restart(&self->backlog, &self->waiter->membership->preferred, err);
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
        const enum load_result result = load(self, round, err);
        if (result == LOAD_FAILED)
            return false;
        if (result != LOAD_OK && waited_ms > MIN_PATIENCE_MS + self->options->give_up_ms)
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
            if (!*moved && self->keeping == IN_THEIR_FILES) { /* Ours may have gone stale. */
                checkpoint_move_backing(self->current.model, self->spare.model);
                checkpoint_move_backing(self->current.server_state, self->spare.server_state);
                self->current.lacks_state = false;
            }
            return !*moved || adopt(self, round, known, err);
        }
    }
}

bool chain_allows_probes(const struct chain *self)
{
    const struct scheme *scheme = self->options->scheme;
    return scheme->aggregates && !scheme->per_step_sync && !self->has_rolled_back;
}

static bool has_link(const struct chain *self, int64_t round)
{
    return file_exists(self->run->storage, run_model_name(self->run, round).text);
}

/* Where a round has one result, any model that follows ours is genuine. */
enum probe_result chain_probe(struct chain *self, struct error *err)
{
    const int64_t round = self->run->round;
    if (!has_link(self, round))
        return has_link(self, round - 1) ? SEEN_NOTHING_NEW : SEEN_UNCLEAR;
    if (!config_waits_for_all(self->options->config))
        return SEEN_UNCLEAR;
    const enum load_result result = load(self, round, err);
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
    if (self->newest == ours || (self->newest < ours && store_has_parent(self->run)))
        return true;
    return chain_reload(self, moved, err);
}

bool chain_publish_copy(const struct chain *self, const char *name, json_t *metadata,
                        struct error *err)
{
    struct checkpoint copy = {self->current.model->tensors, self->current.model->count,
                              .metadata = metadata};
    return safetensors_publish(self->run->storage, name, &copy, PUT_REPLACE, NULL, err);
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
    if (!output_begin_fenced(&output, run->storage, run_model_name(self->run, run->round).text,
                             err))
        return false;
    const bool written =
        (store_has_parent(self->run) || fail_stale(err, "the parent of %s is gone", output.name)) &&
        (self->keeping == IN_THEIR_FILES ? write_streamed(self, &output, producer, err)
                                         : safetensors_write(&output, self->spare.model, err));
    run->bytes_written += output.size;
    return output_finish(&output, written, PUT_IF_ABSENT | run_sync_flag(run), err);
}

bool chain_append(struct chain *self, struct producer producer, struct error *err)
{
    struct run *run = self->run;
    const struct global_model next = self->spare;
    bool published =
        store_publish_sidecar(run, next.model, CHANGE_KEY, self->change, err) &&
        store_publish_sidecar(run, next.model, METHOD_STATE_KEY, next.method_state, err);
    const uint64_t before_state = run->bytes_written;
    published =
        published && (self->keeping == IN_THEIR_FILES ||
                      store_publish_sidecar(run, next.model, SIDECAR_KEY, next.server_state, err));
    const uint64_t before_model = run->bytes_written;
    published = published && publish_fenced(self, producer, err);
    /* With a change, only a leader needs the server state, and only one who has missed a round
     * needs the whole model. */
    if (self->change && self->pipeline->plain[SUMS]->count == 0)
        run->bytes_kept += before_model - before_state;
    if (self->change && !config_skips_rounds(run->config))
        run->bytes_kept += run->bytes_written - before_model;
    note_published(self);
    return published || error_is_absence(err);
}

/* If every round needs an id that nobody has had yet, none has closed. Heartbeats can be lost, so
 * the other signs of a past are looked for too, and worker 0 lists in any case. */
static bool is_in_first_round(const struct chain *self)
{
    const struct federation_options *options = self->options;
    const struct run *run = self->run;
    const struct file_name signs[] = {
        file_name(RECORDS_FOLDER "/" RECORDS_PATTERN, options->ids.first),
        run_model_name(self->run, 0), file_name(METRICS_PATTERN, 0), final_model_name(-1)};
    bool is_first = chain_allows_probes(self) &&
                    config_quorum(options->config) == options->config->num_partitions &&
                    config_waits_for_all(options->config) && options->ids.first > 0 &&
                    !run->branch && !options->config->private_dir &&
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
    while (by_name && !has_link(self, -1) && !wait_calls_for_listing(self->waiter, &wait))
        if (!wait_quietly(self->waiter, &wait, err))
            return false;
    const enum load_result result =
        by_name && has_link(self, -1) ? load(self, -1, err) : LOAD_ABSENT;
    if (result != LOAD_OK)
        return result != LOAD_FAILED && chain_reload(self, &(bool){false}, err);
    if (self->run->states)
        self->run->states->is_known = true;
    return adopt(self, -1, -1, err);
}

static bool make_room(const struct chain *self, struct global_model *link, struct error *err)
{
    const struct pipeline *pipeline = self->pipeline;
    link->model = checkpoint_outline(pipeline->plain[MODEL], err);
    link->server_state = checkpoint_outline(pipeline->server_state, err);
    return link->model && link->server_state &&
           (self->keeping == IN_THEIR_FILES ||
            (checkpoint_make_room(link->model, self->keeping == IN_SCRATCH, err) &&
             checkpoint_make_room(link->server_state, pipeline->spills, err)));
}

bool chain_start(struct chain *self, struct error *err)
{
    const struct pipeline *pipeline = self->pipeline;
    self->backlog.run = self->run;
    self->share = self->options->ids;
    self->sampled = allocate(self->options->workers, sizeof(bool), err);
    self->delivered = allocate(self->options->workers, sizeof(bool), err);
    return self->sampled && self->delivered && make_room(self, &self->current, err) &&
           make_room(self, &self->spare, err) &&
           (!pipeline->change ||
            (self->change = checkpoint_room(pipeline->change, pipeline->spills, err))) &&
           load_first_model(self, err);
}

void chain_release(struct chain *self)
{
    checkpoint_destroy(self->current.model);
    checkpoint_destroy(self->current.server_state);
    checkpoint_destroy(self->spare.model);
    checkpoint_destroy(self->spare.server_state);
    checkpoint_destroy(self->current.method_state);
    checkpoint_destroy(self->spare.method_state);
    checkpoint_destroy(self->change);
    backlog_release(&self->backlog);
    json_decref(self->incidents);
    free(self->sampled);
    free(self->delivered);
}
