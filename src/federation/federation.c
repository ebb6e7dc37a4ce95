#include "federation/federation.h"

#include <string.h>

#include "run/cleanup.h"

#include "run/sampling.h"

bool federation_join(struct federation *self, struct storage *storage,
                     const struct federation_options *options, struct event_sink events,
                     struct error *err)
{
    *self = (struct federation){
        options, {storage, options->config, events, chain_owner(options), .round = -1}};
    storage->owner = options->ids.first;
    storage->patience_ms = options->give_up_ms;
    storage->stop = options->stop;
    self->wal = (struct write_ahead_log){&self->run, &self->side, &self->pipeline};
    if (!private_side_open(&self->side, &self->run, options, err) ||
        !run_join(&self->run, options, err) ||
        !private_side_enter(&self->side, &self->run, options, err) ||
        (config_keeps_ledger(options->config) && !wal_start(&self->wal, options, err)) ||
        !heartbeat_start(&self->heartbeat, &self->run, options, err))
        return false;
    /* What a ledger vouches for is looked up afresh. */
    if (!config_keeps_ledger(options->config)) {
        const struct id_range all = {0, (int64_t)options->workers - 1};
        if (!state_index_start(&self->states, shares_out_work(options) ? all : options->ids, err))
            return false;
        self->run.states = &self->states;
    }
    self->waiter = (struct waiter){&self->run, options, self->heartbeat, &self->membership};
    return membership_start(&self->membership, &self->run, options, err);
}

void federation_leave(struct federation *self, const struct error *failure)
{
    heartbeat_stop(self->heartbeat, failure);
    intake_release(&self->own_sum);
    masking_release(&self->masking);
    allreduce_release(&self->allreduce);
    aggregation_release(&self->aggregation);
    chain_release(&self->chain);
    pipeline_release(&self->pipeline);
    membership_release(&self->membership);
    state_index_release(&self->states);
    private_side_release(&self->side);
    json_decref(self->run.file);
}

bool federation_start(struct federation *self, struct federation_plan plan, struct error *err)
{
    const struct config *config = self->options->config;
    const struct pipeline *pipeline = &self->pipeline;
    /* A file may be cleaned up during a long round, so whatever needs the base has its own copy. */
    const bool needs_base = !pipeline_is_plain(pipeline) || config_keeps_ledger(config);
    const enum keeping keeping = !pipeline->spills || plan.needs_memory ? IN_MEMORY
                                 : needs_base                           ? IN_SCRATCH
                                                                        : IN_THEIR_FILES;
    self->chain =
        (struct chain){self->options, &self->run, &self->waiter, plan.initial, pipeline, keeping};
    self->run.schedule = plan.schedule;
    self->run.kept_rounds = config_kept_rounds(config);
    self->run.is_frugal = keeping == IN_THEIR_FILES && config->keep_rounds == AUTO;
    const bool started =
        chain_start(&self->chain, err) &&
        aggregation_start(&self->aggregation, &self->chain, plan.own_rule, plan.asker, err) &&
        intake_start(&self->own_sum, &self->run, pipeline, true, err) &&
        allreduce_start(&self->allreduce, &self->chain, err) &&
        masking_start(&self->masking, &self->waiter, &self->wal, self->chain.sampled, err);
    if (started && heartbeat_has_predecessor(self->heartbeat))
        clean_signatures(&self->run, self->options);
    return started;
}

static bool has_final(void *context, bool *done, struct error *err)
{
    const struct federation *self = context;
    struct checkpoint *header;
    if (store_verify(&self->run, final_model_name(self->run.owner).text, &header, err) ==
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
    cancel_probes(self->run.storage, self->run.owner);
    return chain_publish_copy(&self->chain, final_model_name(self->run.owner).text,
                              self->chain.current.model->metadata, err);
}

bool federation_finish(struct federation *self, struct error *err)
{
    const struct leader_task task = {"publish the final model", "model_", has_final, publish_final,
                                     self};
    return run_once(&self->waiter, &task, err);
}
