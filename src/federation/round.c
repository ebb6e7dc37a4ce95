#include "federation/round.h"

#include <assert.h>
#include <string.h>

#include "federation/delivery.h"
#include "run/cleanup.h"

/* A way for a round's inputs to come together. */
struct source {
    /* Says whether they are complete, and pauses if not. */
    enum inputs (*poll)(struct federation *, struct wait *, bool has_listed, struct error *);
    /* Gives them to the leader. ERROR_STALE if they prove not to be complete after all. */
    bool (*take)(struct federation *, struct wait *, struct error *);
};

static const enum worker_state *round_states(struct federation *federation)
{
    return worker_states(&federation->membership, federation->chain.sampled,
                         federation->chain.delivered);
}

/* One that has not delivered is still training, and cannot be expected to close the round. */
static int64_t choose_leader(struct federation *federation, struct wait *wait,
                             const enum worker_state *states)
{
    const int64_t leader = membership_leader(&federation->membership, states);
    wait->was_leading = is_own_id(federation->options, leader);
    wait->folder = "";
    wait->prefix = wait->was_leading ? "model_" : "model_combined_";
    heartbeat_set_working(federation->heartbeat, wait->was_leading);
    return leader;
}

static bool may_close(const struct federation *federation, struct wait *wait,
                      const enum worker_state *states)
{
    const struct quorum_rule rule =
        backlog_quorum(&federation->chain.backlog, federation->options->round_timeout_ms);
    return wait_may_end(&federation->waiter, wait, rule, states);
}

static enum inputs poll_files(struct federation *federation, struct wait *wait, bool has_listed,
                              struct error *err)
{
    struct chain *chain = &federation->chain;
    struct aggregation *aggregation = &federation->aggregation;
    bool work = false;
    if (has_listed && !delivery_restore(federation, &work, err))
        return INPUTS_FAILED;
    if (work)
        return INPUTS_LACK_OURS;
    const enum worker_state *states = has_listed ? round_states(federation) : NULL;
    if (states && may_close(federation, wait, states))
        return INPUTS_COMPLETE;
    if (states || config_waits_for_all(chain->run->config))
        choose_leader(federation, wait, states);
    /* Updates are summed in order, so a leader who needs them all only has to try the next one. */
    if (wait->was_leading && !has_listed)
        memcpy(chain->delivered, chain->sampled, federation->options->workers * sizeof(bool));
    if (wait->was_leading && chain->run->owner < 0 &&
        !aggregation_accumulate(aggregation, false, err))
        return INPUTS_FAILED;
    if (wait->was_leading && !has_listed &&
        aggregation->next_id == chain->run->config->num_partitions)
        return INPUTS_COMPLETE;
    const bool waited =
        states ? wait_pause(&federation->waiter, wait, states,
                            name_of("finish %s", run_describe(chain->run).text).text, err)
               : wait_quietly(&federation->waiter, wait, err);
    return waited ? INPUTS_AWAITED : INPUTS_FAILED;
}

static bool take_files(struct federation *federation, struct wait *wait, struct error *err)
{
    return aggregation_accumulate(&federation->aggregation, true, err) &&
           (may_close(federation, wait, round_states(federation)) ||
            fail_stale(err, "some updates have proved bad"));
}

static enum inputs poll_masks(struct federation *federation, struct wait *wait, bool has_listed,
                              struct error *err)
{
    struct chain *chain = &federation->chain;
    if (federation->masked_at_move != chain->moves)
        masking_forget(&federation->masking);
    federation->masked_at_move = chain->moves;
    const enum inputs inputs = masking_poll(&federation->masking, wait, has_listed, err);
    if (inputs == INPUTS_LACK_OURS)
        federation->redo_at_move = chain->moves;
    memcpy(chain->delivered, federation->masking.arrived,
           federation->options->workers * sizeof(bool));
    return inputs;
}

static bool take_masks(struct federation *federation, struct wait *wait, struct error *err)
{
    (void)wait;
    federation->masked_at_move = 0; /* If the round stays open, everything is read afresh. */
    return intake_add_masked(&federation->aggregation.intake, &federation->masking.transcript, err);
}

static struct source source_of(const struct config *config)
{
    return config->secure_aggregation ? (struct source){poll_masks, take_masks}
                                      : (struct source){poll_files, take_files};
}

/* If we cleaned up after the last round and have moved by one, only one round has become old. */
static void clean_up(struct federation *federation, bool has_stepped)
{
    const size_t moves = federation->chain.moves;
    const bool is_in_step = has_stepped && federation->cleaned_at_move == moves - 1;
    clean_old_rounds(&federation->run, federation->options,
                     is_in_step ? CLEAN_ONE_ROUND : CLEAN_ALL);
    federation->cleaned_at_move = moves;
}

static enum round_turn turn_to_work(struct federation *federation, bool has_stepped)
{
    if (federation->run.storage->only_owners_remove || federation->run.owner >= 0)
        clean_up(federation, has_stepped);
    aggregation_reset(&federation->aggregation);
    return TURN_WORK;
}

/* Like everyone, a leader continues from the file that won. */
enum round_turn round_withdraw(struct federation *federation, struct wait *wait, struct error *err)
{
    struct chain *chain = &federation->chain;
    aggregation_reset(&federation->aggregation);
    const enum probe_result seen =
        chain_allows_probes(chain) ? chain_probe(chain, err) : SEEN_UNCLEAR;
    bool moved = seen == SEEN_NEXT;
    if (seen == SEEN_FAILURE || (!moved && !chain_reload(chain, &moved, err)))
        return TURN_FAILED;
    if (moved) {
        clean_up(federation, seen == SEEN_NEXT);
        return TURN_WORK;
    }
    wait->quorum.blocked = true; /* If this goes on, nothing will ever come of it. */
    return wait_for_leader(&federation->waiter, wait, federation->options->ids.first,
                           "publish a model that stays", err)
               ? TURN_WAITED
               : TURN_FAILED;
}

enum round_turn round_commit(struct federation *federation, struct wait *wait, struct error *err)
{
    assert(wait->quorum.may_close);
    return aggregation_commit(&federation->aggregation, err) ? round_withdraw(federation, wait, err)
                                                             : TURN_FAILED;
}

/* The round's model is the leader's to make, or anyone's if the leader stalls. */
static enum round_turn await_leader(struct federation *federation, struct wait *wait,
                                    struct error *err)
{
    const int64_t leader = choose_leader(federation, wait, round_states(federation));
    if (!wait->was_leading && !wait_leader_stalled(&federation->waiter, wait, leader))
        return wait_for_leader(&federation->waiter, wait, leader,
                               name_of("combine %s", run_describe(&federation->run).text).text, err)
                   ? TURN_WAITED
                   : TURN_FAILED;
    if (source_of(federation->run.config).take(federation, wait, err) &&
        aggregation_finish(&federation->aggregation, err))
        return TURN_CANDIDATE;
    return err->kind == ERROR_STALE ? round_withdraw(federation, wait, err) : TURN_FAILED;
}

/* Whether it is not enough that the next model is not there. */
static bool must_list(struct federation *federation, struct wait *wait)
{
    struct membership *membership = &federation->membership;
    if (wait_calls_for_listing(&federation->waiter, wait))
        return true;
    if (config_waits_for_all(federation->run.config))
        return membership->members[membership_leader(membership, NULL)].round >
               federation->run.round;
    return wait->pause_ms == 0 || wait->was_leading; /* Who leads depends on who has delivered. */
}

static bool list_directory(struct federation *federation, bool *work, struct error *err)
{
    if (!chain_follow(&federation->chain, work, err))
        return false;
    if (*work || !federation->options->scheme->per_step_sync)
        return true;
    if (!allreduce_is_restarted(&federation->allreduce, work, err))
        return false;
    if (*work)
        federation->sent_at_move = 0;
    return true;
}

enum round_turn round_poll(struct federation *federation, struct wait *wait, struct error *err)
{
    struct chain *chain = &federation->chain;
    const enum probe_result seen =
        chain_allows_probes(chain) ? chain_probe(chain, err) : SEEN_UNCLEAR;
    const bool lists =
        seen == SEEN_UNCLEAR || (seen == SEEN_NOTHING_NEW && must_list(federation, wait));
    bool work = seen == SEEN_NEXT;
    if (seen == SEEN_FAILURE || (lists && !list_directory(federation, &work, err)))
        return TURN_FAILED;
    if (work)
        return turn_to_work(federation, !lists);
    switch (source_of(chain->run->config).poll(federation, wait, lists, err)) {
    case INPUTS_AWAITED:
        return TURN_WAITED;
    case INPUTS_LACK_OURS:
        aggregation_reset(&federation->aggregation);
        return TURN_WORK;
    case INPUTS_COMPLETE:
        return await_leader(federation, wait, err);
    default:
        return TURN_FAILED;
    }
}
