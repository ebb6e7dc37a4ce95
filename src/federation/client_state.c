#include "federation/client_state.h"

#include <stdlib.h>

#include "checkpoint/any_format.h"
#include "federation/backlog.h"
#include "federation/incidents.h"
#include "run/sampling.h"
#include "run/state_index.h"

/* SCAFFOLD's c is the mean of the c_i only while each id goes on from its last counted update. */
int64_t client_state_bound(const struct config *config, const json_t *incidents, int64_t id,
                           int64_t round)
{
    return strategy_of(config)->has_controls ? incidents_left_out_since(incidents, id, round)
                                             : round;
}

bool client_state_find(const struct run *run, int64_t id, int64_t before, int64_t *round,
                       struct error *err)
{
    struct bytes rounds = {0};
    struct state_index fresh = {{id, id}, &rounds};
    const bool listed = state_index_find(run->states ? run->states : &fresh,
                                         private_view(run).storage, id, before, round, err);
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
        struct checkpoint *file = checkpoint_open_verified(run->storage, name.text, err);
        copied = file ? store_keep(run, name.text, file, 0, err) : err->kind == ERROR_DAMAGED;
        checkpoint_destroy(file);
        state_index_forget(run->states);
    }
    return false;
}

static void discard(const struct run *run, int64_t id, int64_t round)
{
    storage_remove(private_view(run).storage, client_state_name(id, round).text);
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
        return fail(err,
                    "%s/%s was not made under privacy as it is set now, so someone has changed the "
                    "run's settings",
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

static bool copy_tensors(const struct checkpoint *state, const struct checkpoint *into,
                         struct error *err)
{
    const bool may_lack = *checkpoint_text(state, INHERITED_KEY);
    for (size_t index = 0; index < into->count; index++) {
        const struct tensor *to = &into->tensors[index];
        const struct tensor *from = checkpoint_find(state, to->name);
        const bool fits = from && from->dtype == to->dtype && tensor_same_shape(from, to);
        if (!fits && !may_lack)
            return fail_damaged(err, "this worker's saved state has no %s of %s", to->name,
                                tensor_describe(to).text);
        if (fits && !tensor_copy(to, from, err))
            return false;
    }
    return true;
}

static void drop_tensors(struct checkpoint *state, const struct checkpoint *taken)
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
    const bool taken = copy_tensors(state, into, err);
    drop_tensors(state, into);
    return taken;
}

static bool read_rest(const struct checkpoint *file, const struct checkpoint *taken,
                      struct checkpoint **rest, struct error *err)
{
    if (!(*rest = checkpoint_outline(file, err)))
        return false;
    drop_tensors(*rest, taken);
    return checkpoint_allocate(*rest, err) && copy_tensors(file, *rest, err) &&
           checkpoint_copy_metadata(*rest, file, err);
}

static enum load_result load(const struct run *home, const char *name, int64_t round,
                             struct checkpoint *into, struct checkpoint **rest, struct error *err)
{
    struct checkpoint *file, *others = NULL;
    enum load_result result = store_open(home, name, round, &file, err);
    if (result != LOAD_OK)
        return result;
    const bool is_usable = (!*checkpoint_text(file, INHERITED_KEY) || checkpoint_zero(into, err)) &&
                           copy_tensors(file, into, err) && checkpoint_check_finite(into, err) &&
                           (!rest || read_rest(file, into, &others, err));
    result = store_conclude(home, name, file, is_usable, err);
    if (rest)
        *rest = checkpoint_keep_if(others, result == LOAD_OK);
    checkpoint_destroy(file);
    return result;
}

bool client_state_load(const struct run *run, int64_t id, int64_t before, struct checkpoint *into,
                       struct checkpoint **rest, int64_t *round, struct error *err)
{
    const struct run home = private_view(run);
    for (*round = before; client_state_find(run, id, *round, round, err);) {
        if (*round < 0)
            return checkpoint_zero(into, err);
        const enum load_result result =
            load(&home, client_state_name(id, *round).text, *round, into, rest, err);
        if (result == LOAD_OK || result == LOAD_FAILED)
            return result == LOAD_OK;
        state_index_forget(run->states);
        if (result == LOAD_STALE)
            ++*round; /* Look for it again. */
    }
    return false;
}
