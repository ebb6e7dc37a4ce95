#include "federation/federation.h"

#include <assert.h>
#include <string.h>

#include "federation/cleanup.h"

bool federation_join(struct federation *self, struct storage *storage,
                     const struct federation_options *options, struct event_sink events,
                     struct error *err)
{
    *self = (struct federation){options, {storage, events, .round = -1}};
    storage->owner = options->ids.first;
    storage->patience_ms = options->give_up_ms;
    storage->stop = options->stop;
    self->outbox = (struct outbox){&self->run, &self->side};
    if (!private_side_open(&self->side, &self->run, options, err) ||
        !run_open(&self->run, options, err) ||
        !private_side_enter(&self->side, &self->run, options, err) ||
        (run_keeps_ledger(&self->run) && !outbox_start(&self->outbox, options, err)) ||
        !heartbeat_start(&self->heartbeat, &self->run, options, err))
        return false;
    /* What a ledger vouches for is looked up afresh. */
    if (!run_keeps_ledger(&self->run)) {
        if (!state_index_start(&self->states, options->ids, err))
            return false;
        self->run.states = &self->states;
    }
    self->waiter = (struct waiter){&self->run, options, self->heartbeat, &self->membership};
    return membership_start(&self->membership, &self->run, options, err);
}

void federation_leave(struct federation *self, const struct error *failure)
{
    heartbeat_stop(self->heartbeat, failure);
    partial_sum_release(&self->sum);
    masking_release(&self->masking);
    allreduce_release(&self->allreduce);
    aggregation_release(&self->aggregation);
    chain_release(&self->chain);
    membership_release(&self->membership);
    state_index_release(&self->states);
    private_side_release(&self->side);
    json_decref(self->run.branch);
}

bool federation_start(struct federation *self, struct federation_plan plan, struct error *err)
{
    self->run.schedule = plan.schedule;
    self->run.kept_rounds = config_kept_rounds(self->options->config);
    self->run.is_frugal = plan.streams && self->options->config->keep_rounds == AUTO;
    struct strategy_options strategy = strategy_options_from(self->options->config);
    strategy.own_rule = plan.own_rule;
    const bool sums = self->run.rules & RULE_PARTIAL_SUMS;
    assert(!sums || (codec_is_empty(plan.codec) && plan.state_delta->count == 0 && !plan.streams));
    const bool started =
        check_can_average(plan.global.model, err) &&
        (!sums || (self->sum.tensors = partial_sum_create(plan.global.model, err))) &&
        chain_start(&self->chain, &self->run, &self->waiter, plan.global, plan.initial,
                    plan.streams, err) &&
        aggregation_start(&self->aggregation, &self->chain, strategy, plan.codec, plan.state_delta,
                          self->sum.tensors, err) &&
        allreduce_start(&self->allreduce, &self->chain, err) &&
        masking_start(&self->masking, &self->chain, &self->outbox, err);
    if (started && heartbeat_has_predecessor(self->heartbeat))
        clean_signatures(&self->run, self->options);
    return started;
}

static bool has_final(void *context, bool *done, struct error *err)
{
    const struct federation *self = context;
    struct checkpoint *header;
    if (store_verify(&self->run, final_model_name(chain_owner(self->options)).text, &header, err) ==
        LOAD_FAILED)
        return false;
    *done = header && (strcmp(checkpoint_text(header, CHECKSUM_KEY), self->run.parent) == 0 ||
                       chain_is_behind(&self->chain, checkpoint_number(header, "round", -1)));
    checkpoint_destroy(header);
    return true;
}

static bool publish_final(void *context, struct error *err)
{
    struct federation *self = context;
    clean_old_rounds(&self->run, self->options, CLEAN_ALL);
    clean_signatures(&self->run, self->options);
    cancel_probes(self->run.storage, chain_owner(self->options));
    return chain_publish_copy(&self->chain, final_model_name(chain_owner(self->options)).text,
                              self->chain.current.model->metadata, err);
}

bool federation_finish(struct federation *self, struct error *err)
{
    const struct leader_task task = {"publish the final model", "model_", has_final, publish_final,
                                     self};
    return run_once(&self->waiter, &task, err);
}
