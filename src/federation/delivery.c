#include "federation/delivery.h"

#include <assert.h>

#include "run/id_ranges.h"

static struct file_name update_name(const struct run *run, int64_t id)
{
    return file_name(UPDATE_PATTERN, id, run->round);
}

static bool holds_update(const struct federation *federation, int64_t id)
{
    return federation->sent.parts[MODEL] && federation->sent_at_move == federation->chain.moves &&
           federation->sent.worker == id;
}

static bool has_delivered(struct federation *federation, int64_t id)
{
    const struct run *run = &federation->run;
    struct chain *chain = &federation->chain;
    /* The others may need our steps again, even if an earlier update of ours is there. */
    if (federation->options->scheme->per_step_sync)
        return holds_update(federation, id);
    if (!run->config->partial_sums)
        return store_header_has(run, update_name(run, id).text, "parent", run->parent);
    if (chain->listed_at_move != chain->moves)
        ranges_find(run, chain->share, chain->sampled, chain->delivered);
    chain->listed_at_move = chain->moves;
    return chain->delivered[id];
}

static bool publish(struct federation *federation, int64_t id, struct checkpoint *const *parts,
                    struct error *err)
{
    struct run *run = &federation->run;
    /* A simulated client is always there to make its update again. */
    const unsigned sync = run->config->is_simulation && !config_keeps_ledger(run->config)
                              ? PUT_UNSYNCED
                              : run_sync_flag(run);
    return check_cancelled(federation->heartbeat, err) && run_confirm(run, err) &&
           store_publish_sidecar(run, parts[MODEL], SIDECAR_KEY, parts[SUMS], err) &&
           store_publish_sidecar(run, parts[MODEL], MESSAGES_KEY, parts[COUNTS], err) &&
           store_publish(run, update_name(run, id).text, parts[MODEL], PUT_IF_ABSENT | sync, err);
}

static bool publish_sum(struct federation *federation, struct error *err)
{
    struct intake *sum = &federation->own_sum;
    const json_t *first = json_array_get(sum->members, 0);
    struct checkpoint *file = sum->sum.parts[MODEL], *const parts[] = {file, sum->sum.parts[SUMS],
                                                                       sum->counts};
    const bool published =
        !first ||
        (checkpoint_copy_metadata(file, &(struct checkpoint){.metadata = sum->notes}, err) &&
         range_label(file, sum->members, err) && counts_list(file, sum->counts, err) &&
         publish(federation, json_integer_at(first, "worker"), parts, err));
    intake_reset(sum);
    return published;
}

/* Whether the next id that is drawn is ours too, and still to be sent. */
static bool range_goes_on(const struct federation *federation, int64_t id)
{
    const struct chain *chain = &federation->chain;
    while (federation->run.config->partial_sums && ++id <= chain->share.last)
        if (chain->sampled[id])
            return !chain->delivered[id];
    return false;
}

static bool deliver(struct federation *federation, int64_t id, struct checkpoint *const *parts,
                    struct error *err)
{
    const bool goes_on = range_goes_on(federation, id);
    if (!goes_on && json_array_size(federation->own_sum.members) == 0)
        return publish(federation, id, parts, err);
    federation->sent_at_move = 0; /* A sum that goes missing is made again. */
    return intake_add_own(&federation->own_sum, id, parts, err) &&
           (goes_on || publish_sum(federation, err));
}

/* Training again costs budget. So after a rollback it waits until the update proves to be missing.
 */
static bool send_from_wal(struct federation *federation, int64_t id, bool *due, struct error *err)
{
    const struct write_ahead_log *wal = &federation->wal;
    struct checkpoint *parts[MASKED_PARTS] = {0};
    struct account account;
    bool done = wal_account(wal, id, &account, err);
    if (done && !wal_holds(wal, &account)) {
        *due = account.last.round <= wal->run->round ||
               federation->redo_at_move == federation->chain.moves;
        done = *due || publish_sum(federation, err);
    } else if (done && !wal->run->config->secure_aggregation) {
        const enum load_result result = wal_get(wal, &account, parts, err);
        *due = result == LOAD_ABSENT;
        done = *due || (result == LOAD_OK && deliver(federation, id, parts, err));
    }
    wal_close(parts);
    account_close(&account);
    return done;
}

bool delivery_is_due(struct federation *federation, int64_t id, bool *due, struct error *err)
{
    *due = false;
    if (!federation->chain.sampled[id])
        return true;
    if (has_delivered(federation, id)) { /* Whoever made it has saved a state too. */
        state_index_forget(federation->run.states);
        return true;
    }
    *due = !config_keeps_ledger(federation->run.config);
    return *due || send_from_wal(federation, id, due, err);
}

static bool label(const struct run *run, const struct update *update, struct error *err)
{
    struct checkpoint *file = update->parts[MODEL];
    if (!json_merge(file->metadata, run->model->metadata, REPLACE_EXISTING))
        return fail_memory(err);
    json_object_del(file->metadata, "contributors");
    json_object_del(file->metadata, DEALT_WITH_KEY);
    json_object_del(file->metadata, ATTEMPT_KEY);
    json_object_del(file->metadata, ROUND_FIGURES_KEY);
    return store_label(run, file, err) && update_write_metadata(update, err) &&
           (run->owner < 0 || stop_at_budget(file, run->round, err));
}

bool delivery_submit(struct federation *federation, const struct update *update, struct error *err)
{
    const struct run *run = &federation->run;
    assert(update->worker >= federation->chain.share.first &&
           update->worker <= federation->chain.share.last &&
           federation->chain.sampled[update->worker]);
    federation->sent = *update;
    federation->sent_at_move = federation->chain.moves;
    federation->masked_at_move = 0;
    if (!label(run, update, err))
        return false;
    if (run->config->secure_aggregation)
        return masked_submit(&federation->wal, update, err);
    return (!config_keeps_ledger(run->config) || wal_put(&federation->wal, update, NARROW, err)) &&
           deliver(federation, update->worker, update->parts, err);
}

bool delivery_restore(struct federation *federation, bool *work, struct error *err)
{
    const struct run *run = &federation->run;
    struct chain *chain = &federation->chain;
    for (int64_t id = chain->share.first; id <= chain->share.last && !*work; id++) {
        if (!chain->sampled[id] || chain->delivered[id])
            continue;
        if (file_exists(run->storage, update_name(run, id).text)) {
            if (run->config->partial_sums) /* The next listing will tell which ids it stands for. */
                break;
            continue;
        }
        if (!store_has_parent(run))
            return chain_reload(chain, work, err);
        emit(run->events, EVENT_RESENT, "%s is missing, and will be sent again",
             update_name(run, id).text);
        *work = !holds_update(federation, id);
        federation->redo_at_move = chain->moves;
        if (!*work && !publish(federation, id, federation->sent.parts, err))
            return false;
    }
    return true;
}
