/* Agreeing on a chain of global models through shared storage; see fedavg-protocol(7). This code
 * knows named tensors, and nothing of what they mean. Here its parts are put together. */
#pragma once

#include "federation/aggregation.h"
#include "federation/allreduce.h"
#include "federation/incidents.h"
#include "federation/masking.h"
#include "run/join.h"
#include "run/state_index.h"

/* Each part calls only those before it. */
struct federation {
    const struct federation_options *options;
    struct run run;
    struct private_side side;
    struct write_ahead_log wal;
    struct state_index states;
    struct heartbeat *heartbeat;
    struct membership membership;
    struct waiter waiter;
    struct pipeline pipeline;
    struct chain chain;
    struct aggregation aggregation;
    struct allreduce allreduce;
    struct masking masking;

    struct intake own_sum; /* Under partial_sums: of our ids so far. */
    size_t masked_at_move;
    struct update sent; /* Our latest, which is of use until the chain moves. */
    size_t sent_at_move;
    size_t cleaned_at_move;
    size_t redo_at_move; /* When an update that the ledger has moved on from proved to be needed. */
};

/* Creates or checks run.json, and claims the ids. The storage and the options are borrowed. Leave
 * whether it succeeds or not. */
bool federation_join(struct federation *self, struct storage *storage,
                     const struct federation_options *options, struct event_sink events,
                     struct error *err);

/* Tells the others that this process has gone, and why if `failure` is not NULL. */
void federation_leave(struct federation *self, const struct error *failure);

struct federation_plan {
    struct round_schedule schedule;
    struct initial_model initial;
    struct own_rule own_rule;
    struct asker asker;
    bool needs_memory; /* The trainer reads each global model where it lies. */
};

/* Loads the newest global model, once the pipeline has been started. */
bool federation_start(struct federation *self, struct federation_plan plan, struct error *err);

/* Publishes that model as the final one, or waits for the leader to. */
bool federation_finish(struct federation *self, struct error *err);
