/* What participant.c, rounds.c and steps.c share. */
#pragma once

#include "federation/federation.h"
#include "participant/first_model.h"
#include "participant/plugins/plugin.h"
#include "participant/protection.h"
#include "participant/records.h"
#include "participant/state_keeper.h"

enum { MAX_PLUGINS = 8 };

struct attached {
    const struct plugin *plugin;
    void *self;
};

#define FOR_EACH_PLUGIN(each, participant) \
    for (const struct attached *(each) = (participant)->attached; (each)->plugin; (each)++)

struct participant {
    struct log log;
    struct federation federation;
    struct evaluation evaluation;
    struct records records;
    struct state_keeper state;
    struct plugin_context context;
    struct attached attached[MAX_PLUGINS + 1];
    struct protection protection;
    struct first_model first_model;

    struct local_round round;
    bool is_training;
    int64_t next_id; /* To be asked whether it has work in this round. */
    size_t scored_at_move;
    struct checkpoint outgoing; /* The trainer's tensors, under metadata of our own. */
    json_t *scores, *figures;   /* To go with them. */
    struct checkpoint *counts;  /* Its messages; and under masks, its scores. */
};

static inline struct round_schedule schedule_of(const struct plugin_context *context, int64_t id)
{
    const struct config *config = context->config;
    const struct trainer *trainer = context->trainer;
    /* In a ring, local_steps says how often neighbours average, and a round is still an epoch. */
    return (struct round_schedule){
        (size_t)config->num_epochs,
        trainer->steps_per_epoch ? trainer->steps_per_epoch(trainer->context, id) : 1,
        (size_t)config->local_epochs,
        scheme_of(config)->per_step_sync ? 0 : (size_t)config->local_steps};
}

static inline const char *stop_reason(const struct participant *self)
{
    return checkpoint_text(self->federation.chain.current.model, STOPPED_KEY);
}

static inline json_t *validate(struct participant *self, struct error *err)
{
    return evaluate(&self->evaluation, (struct scoring){self->round.id}, err);
}

/* Always false. A divergence may be another worker's fault. */
static inline bool explain(const struct participant *self, struct error *err)
{
    if (err->kind == ERROR_DIVERGED)
        incidents_explain(self->federation.chain.incidents,
                          "lower learning_rate, in another shared_dir", err);
    return false;
}

/* What a site keeps to itself is part of its final model. */
static inline bool restore_for_end(struct participant *self, int64_t id, struct error *err)
{
    self->round = (struct local_round){id, .client_state = self->context.client_state};
    return !self->context.trainer->restore || state_restore(&self->state, &self->round, err);
}
