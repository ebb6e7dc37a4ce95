/* A participant's life: joining, starting, finishing and leaving. */
#include "participant/participant.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "checkpoint/roles.h"
#include "evaluate/cross_site.h"
#include "evaluate/figures.h"
#include "evaluate/final_scores.h"
#include "evaluate/own_models.h"
#include "evaluate/pooling.h"
#include "evaluate/site_scores.h"
#include "participant/announce.h"
#include "participant/first_model.h"
#include "participant/inheritance.h"
#include "participant/internal.h"

static const struct plugin *const plugins[] = {
    &scaffold_plugin,   &step_exchange_plugin, &auto_freeze_plugin,
    &early_stop_plugin, &own_method_plugin,    &training_figures_plugin,
};
static_assert(COUNT_OF(plugins) <= MAX_PLUGINS, "raise MAX_PLUGINS");

struct participant *participant_join(struct storage *storage,
                                     const struct federation_options *options,
                                     struct event_sink events, struct error *err)
{
    struct participant *self = allocate(1, sizeof *self, err);
    if (!self)
        return NULL;
    const struct id_range ids = options->ids;
    self->log = (struct log){
        ids.first == ids.last
            ? name_of("worker %s", site_label(ids.first, options->config->site_name).text)
            : name_of("workers %" PRId64 "-%" PRId64, ids.first, ids.last),
        events, options->config->logging_path};
    storage->events = participant_private_events(self);
    if (!federation_join(&self->federation, storage, options,
                         (struct event_sink){log_event, &self->log}, err)) {
        participant_leave(self, err);
        return NULL;
    }
    self->log.storage = private_view(&self->federation.run).storage;
    self->log.shared = options->config->private_dir ? NULL : storage;
    return self;
}

void participant_leave(struct participant *self, const struct error *failure)
{
    if (!self)
        return;
    /* What was delivered is not trained again, so its records must not be lost. */
    self->records.last_model = NULL;
    if (self->records.pending)
        records_flush(&self->records);
    if (failure && *failure->message)
        log_quietly(&self->log, failure->message);
    federation_leave(&self->federation, failure);
    self->federation.run.storage->events = (struct event_sink){0};
    FOR_EACH_PLUGIN (each, self) {
        if (each->plugin->release)
            each->plugin->release(each->self);
        free(each->self);
    }
    protection_release(&self->protection);
    checkpoint_destroy(self->counts);
    json_decref(self->outgoing.metadata);
    json_decref(self->first_model.outdated);
    json_decref(self->scores);
    json_decref(self->figures);
    records_forget_figures(&self->records);
    free(self);
}

struct federation *participant_federation(struct participant *self)
{
    return &self->federation;
}

const struct checkpoint *participant_own_state(const struct participant *self)
{
    return self->context.client_state;
}

struct event_sink participant_private_events(struct participant *self)
{
    return (struct event_sink){log_to_user, &self->log};
}

/* Lets the stages, the plugins and the trainer declare their tensors. */
static bool declare_state(struct participant *self, const struct stage *const *table,
                          struct error *err)
{
    struct plugin_context *context = &self->context;
    struct pipeline *pipeline = &self->federation.pipeline;
    const struct trainer *trainer = context->trainer;
    bool spills = trainer->is_large;
    for (size_t i = 0; i < COUNT_OF(plugins); i++)
        spills &= !(plugins[i]->needs_models && plugins[i]->applies(context->config));
    if (!pipeline_start(pipeline, table, context->config, trainer->layout->state_dict, spills, err))
        return false;
    context->client_state = pipeline->client_state;
    context->server_state = pipeline->server_state;
    context->sums = pipeline->plain[SUMS];
    struct attached *next = self->attached;
    for (size_t i = 0; i < COUNT_OF(plugins); i++) {
        if (!plugins[i]->applies(context->config))
            continue;
        void *state = allocate(1, plugins[i]->size, err);
        if (!state)
            return false;
        *next++ = (struct attached){plugins[i], state};
        if (plugins[i]->prepare && !plugins[i]->prepare(state, context, err))
            return false;
    }
    return (!trainer->declare_state ||
            trainer->declare_state(trainer->context, context->client_state, err)) &&
           checkpoint_allocate(context->client_state, err) &&
           checkpoint_allocate(context->sums, err);
}

bool participant_is_finished(const struct participant *self)
{
    const struct run *run = &self->federation.run;
    return (size_t)run->round >= schedule_rounds(&run->schedule) || *stop_reason(self);
}

static bool take_up(struct participant *self, struct error *err)
{
    const struct run *run = &self->federation.run;
    if (participant_is_finished(self)) {
        emit(run->events, EVENT_ALREADY_FINISHED, "the run in %s is already finished; %s",
             run->storage->path,
             *stop_reason(self) ? stop_reason(self) : "raise num_epochs to continue it");
        return true;
    }
    announce_start(&self->federation, trainer_validates(self->context.trainer, run->config));
    return run_extend(run, self->context.config->num_epochs, err);
}

/* Any worker may lead, so all must treat each tensor alike. */
static bool check_roles(const struct participant *self, struct error *err)
{
    const char *theirs = checkpoint_text(self->federation.chain.current.model, ROLES_KEY),
               *ours = checkpoint_text(self->context.trainer->layout->state_dict, ROLES_KEY);
    return !(self->federation.run.rules & RULE_DECLARED_ROLES) || strcmp(theirs, ours) == 0 ||
           fail_usage(
               err,
               "the run's model has other parameters and buffers than this one: its " ROLES_KEY
               " are '%.800s', and not '%.800s'",
               theirs, ours);
}

static bool has_state(const struct participant *self)
{
    return self->context.client_state->count > 0 || self->context.trainer->restore;
}

static bool inherit(void *context, struct error *err)
{
    const struct participant *self = context;
    return inherit_run(&self->federation, self->context.trainer, has_state(self), err);
}

bool participant_start(struct participant *self, const struct trainer *trainer,
                       const struct stage *const *table, struct error *err)
{
    struct federation *federation = &self->federation;
    self->evaluation = (struct evaluation){trainer, &federation->chain};
    self->state =
        (struct state_keeper){&federation->chain, trainer, &federation->side.ledger, .id = -1};
    self->context =
        (struct plugin_context){federation->options->config, trainer, &federation->chain,
                                &federation->allreduce, &self->evaluation};
    self->protection = (struct protection){{federation}, trainer};
    struct federation_plan plan = {schedule_of(&self->context, federation->options->ids.first),
                                   {.room = trainer->layout->state_dict, inherit, self},
                                   trainer->own_rule,
                                   trainer->asker,
                                   !trainer->is_external};
    first_model_protect(&self->first_model, federation, trainer, &plan.initial);
    const bool started = (self->outgoing.metadata = json_or_fail(json_object(), err)) &&
                         declare_state(self, table, err) && federation_start(federation, plan, err);
    self->context.members = federation->aggregation.intake.members;
    self->records = (struct records){&self->log, &federation->chain,
                                     .charged_written = federation->run.bytes_written,
                                     .charged_waiting_ms = federation->waiter.total_ms};
    return started && check_roles(self, err) && state_start(&self->state, err) &&
           inherit_own_state(federation, trainer, has_state(self), err) && take_up(self, err);
}

/* A site's own program serves one id, and holds its tensors already. */
static bool restore_site(void *context, int64_t id, struct error *err)
{
    struct participant *self = context;
    return !trainer_has_test_data(self->context.trainer, self->context.config) ||
           restore_for_end(self, id, err);
}

/* Where all ids have the same model and data, one stands for all. */
static bool score_at_home(struct participant *self, json_t **metrics, struct error *err)
{
    const struct trainer *trainer = self->context.trainer;
    const struct id_range ids = self->federation.options->ids;
    for (int64_t id = trainer->local ? ids.last : ids.first; id >= ids.first; id--) {
        json_decref(*metrics);
        *metrics = NULL;
        if ((trainer->local && !restore_site(self, id, err)) ||
            !(*metrics = final_scores_keep(&self->evaluation, id, err)))
            return false;
    }
    /* With the scores withheld, the run's final metrics have the round and epsilon alone. */
    json_t *guarantee = evaluate_final_model(&self->evaluation, err);
    const bool published = guarantee != NULL;
    json_decref(guarantee);
    return published;
}

static bool score_final_model(struct participant *self, json_t **metrics, struct error *err)
{
    const struct trainer *trainer = self->context.trainer;
    const bool alone = !self->federation.options->scheme->aggregates;
    if (config_withholds_scores(self->context.config))
        return score_at_home(self, metrics, err);
    if (sites_evaluate(&self->federation.chain))
        return (*metrics = final_scores_pool(&self->evaluation, &self->federation,
                                             (struct site_loader){restore_site, self}, err)) &&
               round_figures_publish(&self->evaluation, err);
    return !(self->context.config->is_simulation ||
             (trainer->is_external ? alone : trainer->evaluate != NULL)) ||
           (*metrics = evaluate_final_model(&self->evaluation, err));
}

bool participant_finish(struct participant *self, json_t **metrics, struct error *err)
{
    const struct federation_options *options = self->federation.options;
    assert(participant_is_finished(self));
    *metrics = NULL;
    bool finished =
        federation_finish(&self->federation, err) && score_final_model(self, metrics, err);
    for (int64_t id = options->ids.first; finished && id <= options->ids.last; id++)
        finished = own_best_update(&self->federation.chain, self->context.trainer, id, err) &&
                   (!options->config->cross_site || cross_site_publish(&self->evaluation, id, err));
    if (!finished) {
        json_decref(*metrics);
        *metrics = NULL;
        return false;
    }
    announce_end(&self->federation, *metrics);
    if (!options->caller_trains &&
        json_is_number(json_object_get(*metrics, headline_of(*metrics)->key)))
        log_quietly(&self->log, name_of("test %s on %s", describe_headline(*metrics, 2).text,
                                        scores_basis(*metrics, options->config).text)
                                    .text);
    return true;
}
