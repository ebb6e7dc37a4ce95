/* A participant's rounds: waiting for one, beginning it, and sending what it gave. */
#include <assert.h>

#include "base/clock.h"
#include "evaluate/figures.h"
#include "evaluate/own_models.h"
#include "evaluate/score_counts.h"
#include "evaluate/site_scores.h"
#include "federation/delivery.h"
#include "federation/round.h"
#include "participant/announce.h"
#include "participant/internal.h"
#include "participant/participant.h"

static bool begin_round(struct participant *self, int64_t id, struct error *err)
{
    struct federation *federation = &self->federation;
    const struct round_schedule schedule = schedule_of(&self->context, id);
    const int64_t index = federation->run.round;
    const size_t first_step = schedule_first_step(&schedule, (size_t)index);
    struct local_round *round = &self->round;
    *round = (struct local_round){
        id,
        index,
        first_step,
        first_step,
        schedule_first_step(&schedule, (size_t)index + 1),
        schedule.steps_per_epoch,
        .model = federation->chain.current.model,
        .client_state = self->context.client_state,
        .frozen_blocks = self->context.trainer->frozen_blocks,
        .proximal_mu = config_proximal_mu(self->context.config),
        .started = clock_seconds(),
    };
    records_forget_figures(&self->records);
    json_decref(self->scores);
    self->scores = NULL;
    if (!protection_begin_round(&self->protection, round, err) ||
        !own_best_update(&federation->chain, self->context.trainer, id, err) ||
        !state_restore(&self->state, round, err))
        return false;
    FOR_EACH_PLUGIN (each, self)
        if (each->plugin->begin_round &&
            !each->plugin->begin_round(each->self, &self->context, round, err))
            return false;
    heartbeat_report(federation->heartbeat, "training", NULL);
    self->is_training = true;
    return true;
}

static bool on_aggregate(struct participant *self, struct error *err)
{
    if (!site_scores_publish(&self->evaluation, &self->federation.aggregation, err) ||
        !round_figures_publish(&self->evaluation, err))
        return false;
    FOR_EACH_PLUGIN (each, self)
        if (each->plugin->on_aggregate &&
            !each->plugin->on_aggregate(&self->context, &self->federation.chain.spare, err))
            return false;
    return true;
}

/* Returns when there is a newer global model, or an update to make again. */
static bool await_work(struct participant *self, struct error *err)
{
    struct wait wait = {""};
    enum round_turn turn = TURN_WAITED;
    while (turn == TURN_WAITED) {
        turn = round_poll(&self->federation, &wait, err);
        if (turn != TURN_CANDIDATE)
            continue;
        if (on_aggregate(self, err))
            turn = round_commit(&self->federation, &wait, err);
        else
            turn = err->kind == ERROR_STALE ? round_withdraw(&self->federation, &wait, err)
                                            : TURN_FAILED;
    }
    heartbeat_set_working(self->federation.heartbeat, false);
    records_flush(&self->records);
    const struct run *run = &self->federation.run;
    const bool is_planned = (size_t)run->round >= schedule_rounds(&run->schedule) &&
                            run->config->privacy != PRIVACY_NONE;
    if (turn == TURN_WORK && *stop_reason(self) && !is_planned)
        emit(run->events, EVENT_STOPPED_EARLY, "stopping early: %s", stop_reason(self));
    return turn == TURN_WORK;
}

static bool score_if_leading(struct participant *self, struct error *err)
{
    struct federation *federation = &self->federation;
    if (self->scored_at_move == federation->chain.moves ||
        !is_own_id(federation->options, membership_leader(&federation->membership, NULL)))
        return true;
    self->scored_at_move = federation->chain.moves;
    return evaluate_global_model(&self->evaluation, err) &&
           (sites_evaluate(&federation->chain) || round_figures_publish(&self->evaluation, err));
}

/* Waits until one of our ids has a round to train, or the run is finished. */
static bool find_turn(struct participant *self, struct error *err)
{
    const struct id_range *share = &self->federation.chain.share;
    for (; !participant_is_finished(self); self->next_id = 0) {
        if (!score_if_leading(self, err))
            return false;
        raise_to(&self->next_id, share->first);
        for (bool needs; self->next_id <= share->last; self->next_id++) {
            if (!delivery_is_due(&self->federation, self->next_id, &needs, err))
                return false;
            if (needs)
                return true;
        }
        if (!await_work(self, err))
            return false;
    }
    return true;
}

bool participant_next_round(struct participant *self, struct local_round **round, struct error *err)
{
    const struct trainer *trainer = self->context.trainer;
    const int64_t first_id = self->federation.options->ids.first;
    struct chain *chain = &self->federation.chain;
    assert(!self->is_training || self->round.abandoned);
    if (self->is_training)
        self->next_id = 0;
    self->is_training = false;
    for (*round = NULL;; self->next_id = 0) {
        if (!find_turn(self, err))
            return false;
        if (!trainer->is_external ||
            checkpoint_copy(trainer->layout->state_dict, chain->current.model, err))
            break;
        self->federation.sent_at_move = 0;
        if (err->kind != ERROR_STALE || !chain_reload(chain, &(bool){false}, err))
            return false;
    }
    if (!participant_is_finished(self)) {
        *round = begin_round(self, self->next_id++, err) ? &self->round : NULL;
        return *round != NULL;
    }
    return !trainer->is_external || restore_for_end(self, first_id, err);
}

void participant_forget_state(struct participant *self)
{
    self->state.id = -1;
}

bool participant_score_model(struct participant *self, struct error *err)
{
    const struct run *run = &self->federation.run;
    const struct trainer *trainer = self->context.trainer;
    const struct federation_options *options = self->federation.options;
    const bool is_wanted = sites_evaluate(&self->federation.chain) ||
                           (options->scheme->aggregates &&
                            (trainer->is_external || (config_withholds_scores(options->config) &&
                                                      self->round.id == options->ids.first)));
    assert(self->is_training);
    if (self->scores || !is_wanted || !trainer_validates(trainer, options->config) ||
        run->round == 0 || !run_ends_epoch(run, run->round - 1))
        return true;
    self->scores = site_scores_take(&self->evaluation, (struct scoring){self->round.id}, err);
    return self->scores != NULL;
}

/* Momentum that starts from nothing makes a round's first steps shorter. */
static double effective_steps(const struct participant *self)
{
    const struct config *config = self->context.config;
    const bool follows_config =
        !self->context.trainer->is_external || (config->is_simulation && !config->method.trains);
    const bool warms_up =
        follows_config && config->optimizer == CHOSEN_SGD && config->optimizer_state == STATE_RESET;
    const double momentum = warms_up ? config->momentum : 0;
    double steps = 0, velocity = 0;
    for (size_t i = 0; i < self->round.steps_taken; i++) {
        velocity = momentum * velocity + (1 - momentum);
        steps += config->nesterov ? momentum * velocity + (1 - momentum) : velocity;
    }
    return steps;
}

/* Under masks the scores go as counts. The note tells everyone that the last model's will too. */
static bool attach_scores(struct participant *self, struct update *update, struct error *err)
{
    const struct config *config = self->context.config;
    checkpoint_destroy(self->counts);
    self->counts = NULL;
    if (!config_masks_scores(config)) {
        update->scores = config_withholds_scores(config) ? NULL : self->scores;
        return true;
    }
    return !self->context.trainer->evaluate || !sites_evaluate(&self->federation.chain) ||
           (checkpoint_set_text(update->parts[MODEL], MASKED_SCORES_KEY, "true", err) &&
            (update->parts[COUNTS] = self->counts = checkpoint_create(err)) &&
            scores_to_counts(self->scores, ON_VALIDATION, config, self->counts, err));
}

static bool attach_messages(struct participant *self, const struct checkpoint *messages,
                            struct update *update, struct error *err)
{
    const struct config *config = self->context.config;
    if (!messages || messages->count == 0)
        return true;
    if (config->privacy != PRIVACY_NONE)
        return fail_usage(
            err, "no noise covers what a method sends, so send() cannot be combined with privacy");
    return check_not_diverged(messages, err) &&
           (self->counts || (update->parts[COUNTS] = self->counts = checkpoint_create(err))) &&
           (config->secure_aggregation ? messages_split : counts_add)(self->counts, messages, err);
}

/* For a rule that reads them, or for a simulation's progress. */
static bool attach_figures(struct participant *self, struct update *update, struct error *err)
{
    const struct config *config = self->context.config;
    const struct metrics metrics = self->round.metrics;
    json_decref(self->figures);
    self->figures = NULL;
    if (!(config->has_own_rule || config->is_simulation) || config->privacy != PRIVACY_NONE ||
        config->secure_aggregation)
        return true;
    self->figures = tally_means(self->records.tally, err);
    if (metrics.samples > 0)
        self->figures = json_with(self->figures, "loss", json_real_or_null(metrics_loss(metrics)));
    if (metrics.samples > 0 && config->task == TASK_MULTICLASS)
        self->figures = json_with(self->figures, "accuracy", json_real(metrics_accuracy(metrics)));
    return json_or_fail(update->figures = self->figures, err) != NULL;
}

static bool send_update(struct participant *self, struct local_result result, struct error *err)
{
    struct federation *federation = &self->federation;
    const struct local_round *round = &self->round;
    const struct config *config = self->context.config;
    const struct trainer *trainer = self->context.trainer;
    struct update update = {{&self->outgoing, self->context.sums},
                            round->id,
                            result.samples,
                            trainer->layout,
                            round->frozen_blocks};
    if (strategy_of(config)->divides_by_steps && (update.steps = effective_steps(self)) == 0)
        return fail_usage(err,
                          "strategy: fednova counts steps, and has heard of none in this round; "
                          "in Python, go through batches()");
    self->outgoing = (struct checkpoint){result.model->tensors, result.model->count,
                                         .metadata = self->outgoing.metadata};
    /* The state goes first: once the update is there, a restart will not train this round again. */
    return checkpoint_copy_metadata(&self->outgoing, result.model, err) &&
           attach_scores(self, &update, err) &&
           attach_messages(self, result.messages, &update, err) &&
           attach_figures(self, &update, err) &&
           protection_charge(&self->protection, round, &update, err) &&
           pipeline_send(&federation->pipeline, &update, round->model, err) &&
           check_cancelled(federation->heartbeat, err) && state_save(&self->state, round, err) &&
           delivery_submit(federation, &update, err);
}

bool participant_end_round(struct participant *self, struct local_result result, struct error *err)
{
    const struct local_round *round = &self->round;
    assert(self->is_training && !round->abandoned && round->index == self->federation.run.round);
    if (!check_samples(result.samples, err) ||
        !checkpoint_check_layout(result.model, round->model, err))
        return false;
    FOR_EACH_PLUGIN (each, self)
        if (each->plugin->end_round &&
            !each->plugin->end_round(&self->context, round, result.model, err))
            return false;

    const bool ends_epoch = run_ends_epoch(&self->federation.run, round->index),
               validates = ends_epoch && self->context.trainer->has_validation_data;
    json_t *validation = validates ? validate(self, err) : NULL;
    /* By now the leader has evaluated the model that we began from, unless it died first. */
    const bool sent = (validation || !validates) && evaluate_global_model(&self->evaluation, err) &&
                      send_update(self, result, err);
    if (sent) {
        record_round(&self->records, round, result, validation, self->scores,
                     &self->federation.sent, self->evaluation.seconds);
        self->evaluation.seconds = 0;
        /* A simulation's one copy of the model is also where each global model is tested. */
        if (self->context.config->is_simulation && self->context.trainer->is_external)
            self->federation.sent_at_move = 0;
        self->is_training = false;
    }
    if (sent && ends_epoch && round->metrics.samples > 0)
        announce_epoch(&self->federation, round, validation);
    json_decref(validation);
    return sent || explain(self, err);
}
