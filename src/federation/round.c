#include "federation/round.h"

#include <assert.h>
#include <string.h>

#include "base/text.h"
#include "federation/cleanup.h"
#include "federation/stretches.h"

static struct file_name update_name(const struct run *run, int64_t id)
{
    return file_name(UPDATE_PATTERN, id, run->round);
}

static bool holds_update(const struct federation *federation, int64_t id)
{
    return federation->sent.tensors && federation->sent_at_move == federation->chain.moves &&
           federation->sent.worker == id;
}

static bool is_masked(const struct federation *federation)
{
    return federation->run.rules & RULE_MASKS;
}

/* Training again costs budget. So after a rollback it waits until the update proves to be missing.
 */
static bool is_spared(const struct federation *federation, int64_t id, bool *spared,
                      struct error *err)
{
    struct account account;
    const bool read = outbox_account(&federation->outbox, id, &account, err);
    *spared = outbox_holds(&federation->outbox, &account) ||
              (account.last.round > federation->run.round &&
               federation->redo_at_move != federation->chain.moves);
    account_close(&account);
    return read;
}

static bool has_delivered(struct federation *federation, int64_t id)
{
    const struct run *run = &federation->run;
    struct chain *chain = &federation->chain;
    /* The others may need our steps again, even if an earlier update of ours is there. */
    if (federation->options->scheme->per_step_sync)
        return holds_update(federation, id);
    if (!federation->sum.tensors)
        return store_header_has(run, update_name(run, id).text, "parent", run->parent);
    if (chain->listed_at_move != chain->moves)
        stretches_find_own(run, federation->options, chain->sampled, chain->delivered);
    chain->listed_at_move = chain->moves;
    return chain->delivered[id];
}

bool round_needs_update(struct federation *federation, int64_t id, bool *needs, struct error *err)
{
    const struct run *run = &federation->run;
    bool spared = !federation->chain.sampled[id];
    if (!spared && run_keeps_ledger(run) && !is_spared(federation, id, &spared, err))
        return false;
    *needs = !spared && !has_delivered(federation, id);
    if (!spared && !*needs) /* Whoever made it has saved a state too. */
        state_index_forget(run->states);
    return true;
}

static bool label(const struct federation *federation, const struct update *update,
                  struct error *err)
{
    const struct run *run = &federation->run;
    struct checkpoint *file = update->tensors;
    if (!json_merge(file->metadata, federation->chain.current.model->metadata, REPLACE_EXISTING))
        return fail_memory(err);
    json_object_del(file->metadata, "contributors");
    if (run->rules & RULE_ASYNCHRONOUS)
        json_object_del(file->metadata, DEALT_WITH_KEY);
    return store_label(run, file, err) && update_write_metadata(update, err) &&
           (federation->options->scheme->aggregates || stop_at_budget(file, run->round, err));
}

static bool may_publish(const struct federation *federation, struct error *err)
{
    return check_cancelled(federation->heartbeat, err) && run_confirm(&federation->run, err);
}

static bool deliver(struct run *run, const struct update *update, struct error *err)
{
    return store_publish_companion(run, update->tensors, SIDECAR_KEY, update->state_delta, err) &&
           store_publish(run, update_name(run, update->worker).text, update->tensors,
                         PUT_IF_ABSENT | run_sync_flag(run), err);
}

/* Whether the next id that is drawn is ours too, and still to be trained. */
static bool stretch_goes_on(const struct federation *federation, int64_t id)
{
    const struct chain *chain = &federation->chain;
    while (++id <= federation->options->ids.last)
        if (chain->sampled[id])
            return !chain->delivered[id];
    return false;
}

/* A sum that goes missing is trained again. */
static bool add_to_sum(struct federation *federation, const struct update *update,
                       struct error *err)
{
    struct update sum = *update;
    federation->sent_at_move = 0;
    if (!partial_sum_add(&federation->sum, update,
                         update_weight(federation->options->config, update->samples),
                         federation->chain.current.model, err))
        return false;
    return stretch_goes_on(federation, update->worker) ||
           (partial_sum_finish(&federation->sum, &sum, err) && may_publish(federation, err) &&
            label(federation, &sum, err) && deliver(&federation->run, &sum, err));
}

bool round_submit(struct federation *federation, const struct update *update, struct error *err)
{
    struct run *run = &federation->run;
    assert(is_own_id(federation->options, update->worker) &&
           federation->chain.sampled[update->worker]);
    assert(strcmp(update->base, run->parent) == 0);
    federation->sent = *update;
    federation->sent_at_move = federation->chain.moves;
    if (federation->sum.summands ||
        (federation->sum.tensors && stretch_goes_on(federation, update->worker)))
        return add_to_sum(federation, update, err);
    masking_forget(&federation->masking);
    enum width width = NARROW;
    return may_publish(federation, err) && label(federation, update, err) &&
           (!is_masked(federation) ||
            fixed_measure(update->tensors, federation->chain.current.model, &width, err)) &&
           (!run_keeps_ledger(run) || outbox_put(&federation->outbox, update, width, err)) &&
           (is_masked(federation) || deliver(run, update, err));
}

static bool send_from_outbox(struct federation *federation, int64_t id, bool *work,
                             struct error *err)
{
    const struct aggregation *buffers = &federation->aggregation;
    struct update update = {.tensors = codec_inbox(buffers->codec, federation->chain.spare.model),
                            .state_delta = buffers->state_delta};
    struct account account;
    enum load_result result = LOAD_FAILED;
    if (outbox_account(&federation->outbox, id, &account, err))
        result = outbox_holds(&federation->outbox, &account)
                     ? outbox_get(&federation->outbox, &account, &update, err)
                     : LOAD_ABSENT;
    account_close(&account);
    *work = result == LOAD_ABSENT;
    if (*work)
        federation->redo_at_move = federation->chain.moves;
    return result == LOAD_OK
               ? may_publish(federation, err) && deliver(&federation->run, &update, err)
               : result != LOAD_FAILED;
}

static bool send_again(struct federation *federation, int64_t id, bool *work, struct error *err)
{
    if (run_keeps_ledger(&federation->run))
        return send_from_outbox(federation, id, work, err);
    *work = !holds_update(federation, id);
    return *work || round_submit(federation, &federation->sent, err);
}

/* An update of ours that is not there is in quarantine. Sets `*work` if we no longer have it. */
static bool restore_own_updates(struct federation *federation, bool *work, struct error *err)
{
    const struct run *run = &federation->run;
    struct chain *chain = &federation->chain;
    for (int64_t id = federation->options->ids.first; id <= federation->options->ids.last && !*work;
         id++) {
        if (!chain->sampled[id] || chain->delivered[id])
            continue;
        if (file_exists(run->storage, update_name(run, id).text)) {
            if (federation->sum.tensors) /* The next listing will tell which ids it stands for. */
                break;
            continue;
        }
        if (!chain_is_current(chain))
            return chain_reload(chain, work, err);
        emit(run->events, EVENT_RESENT, "%s is missing, and will be sent again",
             update_name(run, id).text);
        if (!send_again(federation, id, work, err))
            return false;
    }
    return true;
}

static bool find_work(struct federation *federation, bool *work, struct error *err)
{
    if (!chain_follow(&federation->chain, work, err))
        return false;
    if (!*work && !is_masked(federation) && !restore_own_updates(federation, work, err))
        return false;
    if (*work || !federation->options->scheme->per_step_sync)
        return true;
    if (!allreduce_is_restarted(&federation->allreduce, work, err))
        return false;
    if (*work)
        federation->sent.tensors = NULL;
    return true;
}

static const enum attendance *take_roll(struct federation *federation)
{
    return membership_roll(&federation->membership, federation->chain.sampled,
                           federation->chain.delivered);
}

/* Under async_buffer late updates count too, and nobody is waited for once there are enough. */
static bool may_close(const struct federation *federation, struct wait *wait,
                      const enum attendance *roll)
{
    const struct federation_options *options = federation->options;
    if (!config_is_asynchronous(options->config))
        return wait_may_end(&federation->waiter, wait, roll);
    const size_t buffer = (size_t)options->config->async_buffer,
                 late = min_size(backlog_count_usable(&federation->chain.backlog), buffer);
    wait->quorum = quorum_decide((struct quorum_rule){buffer - late, 0}, roll, options->workers, 0);
    return wait->quorum.may_close;
}

/* One who cleaned up after the last round, and has only stepped on since, knows what is left. */
static void clean_up(struct federation *federation, bool has_stepped)
{
    const size_t moves = federation->chain.moves;
    const bool is_in_step = has_stepped && federation->cleaned_at_move == moves - 1;
    clean_old_rounds(&federation->run, federation->options,
                     is_in_step ? CLEAN_ONE_ROUND : CLEAN_ALL);
    federation->cleaned_at_move = moves;
}

/* Like everyone, a leader continues from the file that won. */
static enum round_turn see_who_won(struct federation *federation, struct wait *wait,
                                   struct error *err)
{
    struct chain *chain = &federation->chain;
    aggregation_reset(&federation->aggregation);
    const enum sighting seen =
        chain_allows_glances(chain) ? chain_glance(chain, err) : SEEN_UNCLEAR;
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

static enum round_turn try_to_unmask(struct federation *federation, struct wait *wait,
                                     struct error *err)
{
    if (aggregation_unmask(&federation->aggregation, &federation->masking.transcript, err))
        return TURN_CANDIDATE;
    masking_forget(&federation->masking);
    return err->kind == ERROR_STALE ? see_who_won(federation, wait, err) : TURN_FAILED;
}

/* Some updates may prove bad on the way, and then the round stays open. */
static enum round_turn try_to_close(struct federation *federation, struct wait *wait,
                                    struct error *err)
{
    if (is_masked(federation))
        return try_to_unmask(federation, wait, err);
    if (!aggregation_accumulate(&federation->aggregation, true, err))
        return TURN_FAILED;
    if (!may_close(federation, wait, take_roll(federation)))
        return see_who_won(federation, wait, err);
    if (aggregation_finish(&federation->aggregation, err))
        return TURN_CANDIDATE;
    return err->kind == ERROR_STALE ? see_who_won(federation, wait, err) : TURN_FAILED;
}

enum round_turn round_commit(struct federation *federation, struct wait *wait, struct error *err)
{
    assert(wait->quorum.may_close);
    return aggregation_commit(&federation->aggregation, err) ? see_who_won(federation, wait, err)
                                                             : TURN_FAILED;
}

enum round_turn round_withdraw(struct federation *federation, struct wait *wait, struct error *err)
{
    return see_who_won(federation, wait, err);
}

static void take_part(struct federation *federation, struct wait *wait, bool leading)
{
    wait->was_leading = leading;
    wait->folder = "";
    wait->prefix = leading ? "model_" : "model_combined_";
    heartbeat_set_working(federation->heartbeat, leading);
}

/* The round's model is the leader's to make, or anyone's if the leader stalls. */
static enum round_turn await_model(struct federation *federation, struct wait *wait,
                                   struct error *err)
{
    struct waiter *waiter = &federation->waiter;
    const enum attendance *roll = take_roll(federation);
    if (is_masked(federation)) /* Its members are settled. */
        wait->quorum = (struct quorum){.reached = true, .may_close = true};
    const bool closable = is_masked(federation) || may_close(federation, wait, roll);
    /* One that has not delivered is still training, and cannot be expected to close the round. */
    const int64_t leader = membership_leader(&federation->membership, roll);
    const bool leading = is_own_id(federation->options, leader);
    take_part(federation, wait, leading);
    if (closable && (leading || wait_leader_stalled(waiter, wait, leader)))
        return try_to_close(federation, wait, err);
    if (leading && !aggregation_accumulate(&federation->aggregation, false, err))
        return TURN_FAILED;
    const struct name what =
        name_of("%s %s", closable ? "combine" : "finish",
                schedule_describe(&federation->run.schedule, federation->run.round).text);
    const bool waited = closable ? wait_for_leader(waiter, wait, leader, what.text, err)
                                 : wait_pause(waiter, wait, roll, what.text, err);
    return waited ? TURN_WAITED : TURN_FAILED;
}

static enum round_turn poll_masked(struct federation *federation, struct wait *wait, bool surveys,
                                   struct error *err)
{
    switch (masking_poll(&federation->masking, wait, surveys, err)) {
    case MASKING_WAITED:
        return TURN_WAITED;
    case MASKING_COMPLETE:
        return await_model(federation, wait, err);
    case MASKING_LACKS_UPDATE:
        federation->redo_at_move = federation->chain.moves;
        return TURN_WORK;
    default:
        return TURN_FAILED;
    }
}

/* Our update is the next link. */
static enum round_turn poll_alone(struct federation *federation, struct wait *wait,
                                  struct error *err)
{
    bool work = false;
    if (run_keeps_ledger(&federation->run) && !restore_own_updates(federation, &work, err))
        return TURN_FAILED;
    return work || see_who_won(federation, wait, err) != TURN_FAILED ? TURN_WORK : TURN_FAILED;
}

static enum round_turn turn_to_work(struct federation *federation, bool has_stepped)
{
    if (federation->run.storage->only_owners_remove)
        clean_up(federation, has_stepped);
    aggregation_reset(&federation->aggregation);
    return TURN_WORK;
}

static enum round_turn survey(struct federation *federation, struct wait *wait, struct error *err)
{
    bool work;
    if (!find_work(federation, &work, err))
        return TURN_FAILED;
    if (work)
        return turn_to_work(federation, false);
    return is_masked(federation) ? poll_masked(federation, wait, true, err)
                                 : await_model(federation, wait, err);
}

/* Updates are summed in order, so a leader who needs them all only has to try the next one. */
static enum round_turn lead_by_name(struct federation *federation, struct wait *wait,
                                    struct error *err)
{
    struct chain *chain = &federation->chain;
    memcpy(chain->delivered, chain->sampled, federation->options->workers * sizeof(bool));
    if (!aggregation_accumulate(&federation->aggregation, false, err))
        return TURN_FAILED;
    if (federation->aggregation.next_id == (int64_t)federation->options->workers)
        return try_to_close(federation, wait, err);
    return wait_quietly(&federation->waiter, wait, err) ? TURN_WAITED : TURN_FAILED;
}

/* The next model is not there yet. */
static enum round_turn wait_by_name(struct federation *federation, struct wait *wait,
                                    struct error *err)
{
    if (is_masked(federation))
        return poll_masked(federation, wait, false, err);
    if (waits_for_all(federation->options->config)) {
        const int64_t leader = membership_leader(&federation->membership, NULL);
        if (federation->membership.members[leader].round > federation->run.round)
            return survey(federation, wait, err);
        take_part(federation, wait, is_own_id(federation->options, leader));
        if (wait->was_leading)
            return lead_by_name(federation, wait, err);
    } else if (wait->pause_ms == 0 || wait->was_leading) {
        return survey(federation, wait, err); /* Who leads depends on who has delivered. */
    }
    return wait_quietly(&federation->waiter, wait, err) ? TURN_WAITED : TURN_FAILED;
}

enum round_turn round_poll(struct federation *federation, struct wait *wait, struct error *err)
{
    if (!federation->options->scheme->aggregates)
        return poll_alone(federation, wait, err);
    if (!chain_allows_glances(&federation->chain))
        return survey(federation, wait, err);
    switch (chain_glance(&federation->chain, err)) {
    case SEEN_NEXT:
        return turn_to_work(federation, true);
    case SEEN_NOTHING_NEW:
        return (wait_calls_for_survey(&federation->waiter, wait) ? survey : wait_by_name)(
            federation, wait, err);
    case SEEN_UNCLEAR:
        return survey(federation, wait, err);
    default:
        return TURN_FAILED;
    }
}
