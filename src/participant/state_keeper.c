#include "participant/state_keeper.h"

#include "federation/client_state.h"

/* A site cannot go on without it: nothing else has what its local tensors have learnt, and
 * SCAFFOLD's correction would stay biased. */
static bool is_essential(const struct state_keeper *self)
{
    return self->trainer->local || strategy_of(self->chain->options->config)->has_controls;
}

/* An id that may miss an epoch's last round cannot leave the saving to that. */
static bool is_always_saved(const struct state_keeper *self)
{
    return is_essential(self) || config_lets_workers_miss(self->chain->options->config);
}

static bool check_not_lost(const struct state_keeper *self, int64_t id, int64_t saved,
                           struct error *err)
{
    const struct config *config = self->chain->options->config;
    const struct run *run = self->chain->run;
    /* Looking back through the draws is slow, and this process knows what it has saved itself. */
    if (config->client_fraction < 1 && !is_essential(self) && !self->chain->has_rolled_back &&
        (self->first_round == 0 || saved >= self->first_round))
        return true;
    int64_t due;
    raise_to(&saved, run_branch_round(run)); /* inheritance.c has told of those before. */
    if (!last_counted_round(config, self->chain->current.model, id, saved, &due, err))
        return false;
    while (!is_always_saved(self) && !run_ends_epoch(run, due))
        due--;
    if (due <= saved)
        return true;
    const char *folder = private_view(run).storage->path;
    const struct name round = schedule_describe(&run->schedule, due);
    if (is_essential(self))
        return fail(err,
                    "worker %" PRId64 "'s %s of %s are lost: %s lacks %s. Put it back, or set the "
                    "private_dir that has it; else start again in another shared_dir",
                    id, self->trainer->local ? "local_tensors" : "SCAFFOLD controls", round.text,
                    folder, client_state_name(id, due).text);
    emit(run->events, EVENT_STATE_LOST,
         "worker %" PRId64 "'s client state of %s is lost from %s, so the result will differ from "
         "an undisturbed run's",
         id, round.text, folder);
    return true;
}

static bool load(struct state_keeper *self, struct local_round *round, int64_t bound,
                 int64_t *saved, struct error *err)
{
    const struct trainer *trainer = self->trainer;
    struct checkpoint *rest = NULL;
    if (client_state_load(self->chain->run, round->id, bound, round->client_state,
                          trainer->restore ? &rest : NULL, saved, err) &&
        check_not_lost(self, round->id, *saved, err))
        return !trainer->restore || trainer->restore(trainer->context, rest, err);
    checkpoint_destroy(rest);
    return false;
}

/* If the newest global model is lost, its updates give it again without any training. So once a
 * round is closed, the state that it began from is of no use, unless all must repeat it together.
 */
static void prune(const struct state_keeper *self, int64_t id, int64_t newest)
{
    const struct run *run = self->chain->run;
    const struct scheme *scheme = self->chain->options->scheme;
    if (run->is_frugal && scheme->aggregates && !scheme->per_step_sync &&
        run_ends_epoch(run, newest))
        client_state_prune(run, id, newest);
}

/* Runs of formats 1 and 2 have it in the shared directory, and so does one with private_dir: none.
 */
bool state_start(struct state_keeper *self, struct error *err)
{
    struct run *run = self->chain->run;
    self->first_round = run->round;
    const bool may_be_shared =
        run->home && !self->chain->options->config->private_dir && run->round > 0;
    for (int64_t id = self->chain->options->ids.first;
         may_be_shared && id <= self->chain->options->ids.last; id++)
        if (!client_state_bring_home(run, id, err))
            return false;
    return true;
}

bool state_restore(struct state_keeper *self, struct local_round *round, struct error *err)
{
    const struct run *run = self->chain->run;
    const int64_t bound =
        client_state_bound(run->config, self->chain->incidents, round->id, run->round);
    const int64_t charged_before = self->charged;
    if (config_charges_state(self->chain->options->config) &&
        !client_state_drop_uncharged(run, *self->ledger, round->id, &self->charged, err))
        return false;
    const bool usable =
        self->id == round->id && self->round < bound &&
        (!config_charges_state(self->chain->options->config) || self->charged > charged_before);
    int64_t saved = -1;
    self->id = -1; /* Until the round ends, it belongs to none. */
    /* Inside an epoch it is also written to make room for another id's, for what compression has
     * not sent, for a trainer whose schedule and order of data are part of it, or if a ledger
     * forbids repeats. */
    round->state_is_wanted = is_always_saved(self) || run_ends_epoch(run, round->index) ||
                             self->chain->options->ids.first < self->chain->options->ids.last ||
                             self->chain->pipeline->encoder || self->trainer->save ||
                             config_keeps_ledger(run->config);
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
    return load(self, round, bound, &saved, err);
}

static bool save(const struct state_keeper *self, int64_t id, struct checkpoint *state,
                 struct error *err)
{
    struct run *run = self->chain->run;
    if (config_charges_state(self->chain->options->config) &&
        !checkpoint_set_number(state, EARLIER_UPDATES_KEY, (double)self->charged, err))
        return false;
    const int64_t bound = client_state_bound(run->config, self->chain->incidents, id, run->round);
    return state->count == 0 || client_state_save(run, id, bound, state,
                                                  is_essential(self) ? 0 : run_sync_flag(run), err);
}

static bool save_with_trainers(const struct state_keeper *self, const struct local_round *round,
                               struct error *err)
{
    const struct trainer *trainer = self->trainer;
    struct checkpoint *view = checkpoint_create(err);
    const bool saved = view && view_add_all(view, round->client_state, err) &&
                       trainer->save(trainer->context, view, err) && checkpoint_sort(view, err) &&
                       save(self, round->id, view, err);
    checkpoint_destroy(view);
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
