#include "participant/state_keeper.h"

#include "federation/client_state.h"
#include "federation/incidents.h"

/* SCAFFOLD's c is the mean of the c_i only while each id goes on from its last counted update. */
static bool has_controls(const struct state_keeper *self)
{
    return strategy_named(self->options->config->strategy)->correction == CORRECT_CONTROL_VARIATES;
}

/* Its noise is added to the gradients, and the optimizer's state carries those on. */
static bool state_is_charged(const struct state_keeper *self)
{
    return self->options->config->privacy == PRIVACY_EXAMPLE;
}

/* The client state to go on from is the newest before this round. */
static int64_t state_bound(const struct state_keeper *self, int64_t id)
{
    const struct run *run = self->chain->run;
    return run->rules & RULE_COUNTED_CONTROLS
               ? incidents_left_out_since(self->chain->incidents, id, run->round)
               : run->round;
}

/* Looking back through the samples of many rounds is slow, so it is done only with cause. */
static void check_for_lost_state(struct state_keeper *self, int64_t id, int64_t saved)
{
    const struct config *config = self->options->config;
    const struct chain *chain = self->chain;
    if ((config_lets_workers_miss(config) && !chain->has_rolled_back && !has_controls(self)) ||
        config_is_asynchronous(config))
        return;
    raise_to(&saved, run_branch_round(chain->run)); /* The graft has told of those before. */
    int64_t counted = incidents_left_out_since(chain->incidents, id, chain->run->round) - 1;
    while (counted > saved && !is_sampled(config, counted, id))
        counted--;
    if (counted > saved && (run_ends_epoch(chain->run, counted) || has_controls(self)))
        emit(chain->run->events, EVENT_STATE_LOST,
             "worker %" PRId64
             "'s client state of %s is lost, so the result will differ from an undisturbed run's%s",
             id, schedule_describe(&chain->run->schedule, counted).text,
             has_controls(self)
                 ? ", and SCAFFOLD's correction stays biased; start again in another shared_dir"
                 : "");
}

static bool load(struct state_keeper *self, struct local_round *round, int64_t bound,
                 int64_t *saved, struct error *err)
{
    const struct trainer *trainer = self->trainer;
    const bool has_fixed_layout = !trainer->restore && !self->chain->run->branch;
    struct checkpoint *state = has_fixed_layout ? round->client_state : NULL;
    if (!client_state_load(self->chain->run, round->id, bound, &state, saved, err))
        return false;
    if (*saved < 0 || !has_fixed_layout)
        checkpoint_zero(round->client_state);
    if (has_fixed_layout)
        return true;
    const bool taken = !state || client_state_take(state, round->client_state, err);
    if (taken && trainer->restore)
        return trainer->restore(trainer->context, state, err);
    checkpoint_destroy(state);
    return taken;
}

/* If the newest global model is lost, its updates give it again without any training. So once a
 * round is closed, the state that it began from is of no use, unless all must repeat it together.
 */
static void prune(const struct state_keeper *self, int64_t id, int64_t newest)
{
    const struct run *run = self->chain->run;
    const struct scheme *scheme = self->options->scheme;
    if (run->is_frugal && scheme->aggregates && !scheme->per_step_sync &&
        run_ends_epoch(run, newest))
        client_state_prune(run, id, newest);
}

bool state_restore(struct state_keeper *self, struct local_round *round, struct error *err)
{
    const struct run *run = self->chain->run;
    const int64_t bound = state_bound(self, round->id);
    const int64_t charged_before = self->charged;
    if (state_is_charged(self) &&
        !client_state_drop_uncharged(run, *self->ledger, round->id, &self->charged, err))
        return false;
    const bool usable = self->id == round->id && self->round < bound &&
                        (!state_is_charged(self) || self->charged > charged_before);
    int64_t saved = -1;
    self->id = -1; /* Until the round ends, it belongs to none. */
    /* Inside an epoch it is written only to make room for another id's, for SCAFFOLD, for what
     * compression has not sent, for a trainer whose schedule and order of data are part of it, or
     * if a ledger forbids repeats. */
    round->state_is_wanted = self->options->ids.first < self->options->ids.last ||
                             has_controls(self) || run->rules & RULE_COMPRESSION ||
                             self->trainer->save || run_keeps_ledger(run) ||
                             run_ends_epoch(run, round->index);
    if (round->client_state->count == 0 && !self->trainer->restore)
        return true;
    /* After a rollback, rounds whose updates were still there have passed without our training. */
    if (usable && self->round < bound - 1 && !client_state_find(run, round->id, bound, &saved, err))
        return false;
    if (usable && saved <= self->round) {
        prune(self, round->id, self->round);
        return true;
    }
    round->state_is_loaded = true;
    if (!load(self, round, bound, &saved, err))
        return false;
    check_for_lost_state(self, round->id, saved);
    return true;
}

static bool save(const struct state_keeper *self, int64_t id, struct checkpoint *state,
                 struct error *err)
{
    struct run *run = self->chain->run;
    /* An id that may miss the epoch's last round cannot leave the syncing of its c_i to that. */
    const bool must_sync = has_controls(self) && config_lets_workers_miss(self->options->config);
    if (state_is_charged(self) &&
        !checkpoint_set_number(state, EARLIER_UPDATES_KEY, (double)self->charged, err))
        return false;
    return state->count == 0 || client_state_save(run, id, state_bound(self, id), state,
                                                  must_sync ? 0 : run_sync_flag(run), err);
}

static bool save_with_trainers(const struct state_keeper *self, const struct local_round *round,
                               struct error *err)
{
    const struct trainer *trainer = self->trainer;
    struct checkpoint *view = checkpoint_create(err);
    const bool saved = view && view_add_all(view, round->client_state, err) &&
                       trainer->save(trainer->context, view, err) && checkpoint_sort(view, err) &&
                       save(self, round->id, view, err);
    view_destroy(view);
    return saved;
}

bool state_save(struct state_keeper *self, const struct local_round *round, struct error *err)
{
    if (round->state_is_wanted &&
        !(self->trainer->save ? save_with_trainers(self, round, err)
                              : save(self, round->id, round->client_state, err)))
        return false;
    self->id = round->id;
    self->round = round->index;
    return true;
}
