#include "federation/client_state.h"

#include <stdlib.h>

#include "checkpoint/any_format.h"
#include "federation/backlog.h"
#include "federation/incidents.h"
#include "federation/state_index.h"

bool client_state_find(const struct run *run, int64_t id, int64_t before, int64_t *round,
                       struct error *err)
{
    struct bytes rounds = {0};
    struct state_index fresh = {{id, id}, &rounds};
    const bool listed = state_index_find(run->states ? run->states : &fresh,
                                         run_at_home(run).storage, id, before, round, err);
    free(rounds.data);
    return listed;
}

bool last_counted_round(const struct config *config, const struct checkpoint *model, int64_t id,
                        int64_t known, int64_t *round, struct error *err)
{
    const int64_t next = (int64_t)checkpoint_number(model, "round", -1) + 1;
    const bool is_asynchronous = config_is_asynchronous(config);
    json_t *record;
    if (!checkpoint_get_json(model, is_asynchronous ? DEALT_WITH_KEY : INCIDENTS_KEY, &record, err))
        return false;
    *round = is_asynchronous ? last_dealt_with(record, id)
                             : incidents_left_out_since(record, id, next) - 1;
    json_decref(record);
    while (*round > known && !is_sampled(config, *round, id))
        --*round;
    return true;
}

bool client_state_bring_home(struct run *run, int64_t id, struct error *err)
{
    const struct run shared = {run->storage};
    int64_t round;
    if (!client_state_find(run, id, INT64_MAX, &round, err))
        return false;
    if (round >= 0)
        return true;
    /* The newest comes first, so that a crash leaves the one to go on from. */
    bool copied = true;
    for (round = INT64_MAX; copied && client_state_find(&shared, id, round, &round, err);) {
        if (round < 0)
            return true;
        const struct file_name name = client_state_name(id, round);
        struct stored file = {0};
        copied = stored_open(&file, run->storage, name.text, err)
                     ? store_keep(run, name.text, file.checkpoint, 0, err)
                     : err->kind == ERROR_DAMAGED;
        stored_close(&file);
        state_index_forget(run->states);
    }
    return false;
}

static void discard(const struct run *run, int64_t id, int64_t round)
{
    storage_remove(run_at_home(run).storage, client_state_name(id, round).text);
    state_index_remove(run->states, id, round);
}

/* Two earlier ones are kept: the one that the round began from, in case its update has to be made
 * again or is not counted; and the one that a power cut would send us back to. So is any that goes
 * with a global model that keep_rounds holds on to, for a branch. */
bool client_state_save(struct run *run, int64_t id, int64_t before, struct checkpoint *state,
                       unsigned flags, struct error *err)
{
    if (!run_confirm(run, err) || !store_label(run, state, err) ||
        !store_keep(run, client_state_name(id, run->round).text, state, flags, err))
        return false;
    state_index_add(run->states, id, run->round);
    if (run->kept_rounds == UNSET)
        return true;
    int64_t unsynced = run->round, later = INT64_MAX;
    while (!run_ends_epoch(run, unsynced - 1))
        unsynced--;
    for (int64_t round = run->round; client_state_find(run, id, round, &round, err);
         later = round) {
        if (round < 0)
            return true;
        const bool kept = (round < before && later >= before) ||
                          (round < unsynced && later >= unsynced) ||
                          (run->kept_rounds > 2 && later > run->round + 1 - run->kept_rounds);
        if (!kept)
            discard(run, id, round);
    }
    return false;
}

void client_state_prune(const struct run *run, int64_t id, int64_t before)
{
    struct error ignored;
    for (int64_t round = before; client_state_find(run, id, round, &round, &ignored) && round >= 0;)
        discard(run, id, round);
}

static bool drop_if_uncharged(struct storage *home, const char *name, int64_t charged,
                              struct error *err)
{
    struct checkpoint *header = safetensors_peek(home, name, err);
    if (!header)
        return err->kind == ERROR_DAMAGED; /* Nor will it load. */
    const double earlier = checkpoint_number(header, EARLIER_UPDATES_KEY, NAN);
    checkpoint_destroy(header);
    if (isnan(earlier))
        return fail(
            err,
            "%s/%s was not made under privacy: example, so someone has changed the run's settings",
            home->path, name);
    if (earlier < (double)charged)
        return true;
    storage_remove(home, name);
    return file_exists(home, name) ? fail(err, "cannot remove %s/%s", home->path, name)
                                   : home->type->sync(home, STATE_FOLDER, err);
}

bool client_state_drop_uncharged(const struct run *run, struct ledger ledger, int64_t id,
                                 int64_t *charged, struct error *err)
{
    struct account account;
    ledger.run = run->name;
    bool done = account_open(&account, &ledger, id, err);
    *charged = account.updates;
    account_close(&account);
    for (int64_t round = INT64_MAX; done && client_state_find(run, id, round, &round, err);) {
        if (round < 0)
            return true;
        done = drop_if_uncharged(run->home, client_state_name(id, round).text, *charged, err);
    }
    return false;
}

static enum load_result load_any_layout(const struct run *run, const char *name, int64_t round,
                                        struct checkpoint **state, struct error *err)
{
    struct checkpoint *found = safetensors_peek(run->storage, name, err);
    for (size_t i = 0; found && i < found->count; i++) /* Not ours to judge. */
        found->tensors[i].role = ROLE_UNBOUNDED;
    const enum load_result result = found && checkpoint_allocate(found, err)
                                        ? store_load(run, name, round, found, err)
                                        : store_handle_failure(run, name, EVENT_QUARANTINED, err);
    if (result == LOAD_OK)
        *state = found;
    else
        checkpoint_destroy(found);
    return result;
}

bool client_state_load(const struct run *run, int64_t id, int64_t before, struct checkpoint **state,
                       int64_t *round, struct error *err)
{
    const struct run home = run_at_home(run);
    for (*round = before; client_state_find(run, id, *round, round, err);) {
        if (*round < 0)
            return true;
        const struct file_name name = client_state_name(id, *round);
        const enum load_result result = *state
                                            ? store_load(&home, name.text, *round, *state, err)
                                            : load_any_layout(&home, name.text, *round, state, err);
        if (result == LOAD_OK || result == LOAD_FAILED)
            return result == LOAD_OK;
        state_index_forget(run->states);
        if (result == LOAD_STALE)
            ++*round; /* Look for it again. */
    }
    return false;
}

static bool take_inherited(const struct checkpoint *state, const struct checkpoint *into,
                           struct error *err)
{
    struct bytes room = {0};
    bool taken = true;
    for (size_t i = 0; taken && i < into->count; i++) {
        const struct tensor *to = &into->tensors[i], *from = checkpoint_find(state, to->name);
        if (from && from->dtype == to->dtype && tensor_same_shape(from, to))
            taken = tensor_copy(to, from, &room, err);
    }
    free(room.data);
    return taken;
}

static bool take_all(const struct checkpoint *state, const struct checkpoint *into,
                     struct error *err)
{
    struct checkpoint *found = checkpoint_create(err);
    bool taken = found != NULL;
    for (size_t i = 0; taken && i < state->count; i++)
        if (checkpoint_find(into, state->tensors[i].name))
            taken = view_add(found, "", &state->tensors[i], err);
    taken = taken &&
            (checkpoint_check_layout(found, into, err) ||
             fail_within(err, "this worker's saved state")) &&
            checkpoint_copy(into, found, err);
    view_destroy(found);
    return taken;
}

void client_state_drop(struct checkpoint *state, const struct checkpoint *taken)
{
    size_t left = 0;
    for (size_t i = 0; i < state->count; i++) {
        if (checkpoint_find(taken, state->tensors[i].name)) {
            free(state->tensors[i].name);
            free(state->tensors[i].data);
        } else {
            state->tensors[left++] = state->tensors[i];
        }
    }
    state->count = left;
}

bool client_state_take(struct checkpoint *state, const struct checkpoint *into, struct error *err)
{
    const bool taken =
        (*checkpoint_text(state, INHERITED_KEY) ? take_inherited : take_all)(state, into, err);
    client_state_drop(state, into);
    return taken;
}
