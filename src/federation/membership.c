#include "federation/membership.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "federation/heartbeat.h"

static void observe(struct membership *self, int64_t id)
{
    const struct process_identity *identity = &self->options->identity;
    struct member *member = &self->members[id];
    json_t *beat = heartbeat_read(self->run->storage, id);
    const bool ours = strcmp(json_text_at(beat, "run"), self->run->name) == 0;
    peer_observe(&member->peer, ours ? beat : NULL, identity, storage_now_ms(self->run->storage));
    if (ours) {
        member->shares_cores = json_integer_at(beat, "first_id") == id &&
                               strcmp(json_text_at(beat, "cores"), identity->cores) == 0;
        member->pid = json_integer_at(beat, "pid");
        member->round = json_integer_at(beat, "round");
        member->work = json_integer_at(beat, "work");
        member->cannot_initialize = json_is_false(json_object_get(beat, "initializes"));
        snprintf(member->name.text, sizeof member->name.text, "%s", json_text_at(beat, "name"));
        snprintf(member->failure, sizeof member->failure, "%s", json_text_at(beat, "failure"));
    }
    json_decref(beat);
}

/* A lease runs from the first look. */
static void watch_everyone(struct membership *self)
{
    for (int64_t id = 0; id < (int64_t)self->options->workers; id++)
        if (!is_own_id(self->options, id) && !self->members[id].peer.watched)
            observe(self, id);
}

bool membership_start(struct membership *self, const struct run *run,
                      const struct federation_options *options, struct error *err)
{
    *self =
        (struct membership){run, options, allocate(options->workers, sizeof *self->members, err),
                            allocate(options->workers, sizeof *self->states, err)};
    if (!self->members || !self->states)
        return false;
    if (!config_waits_for_all(options->config))
        watch_everyone(self);
    return true;
}

void membership_release(struct membership *self)
{
    free(self->members);
    free(self->states);
}

const char *membership_name(const struct membership *self, size_t id)
{
    const struct signer *signer = self->run->signer;
    return signer && *signer->roster.names[id].text ? signer->roster.names[id].text
                                                    : self->members[id].name.text;
}

static enum worker_state if_awaited(struct membership *self, int64_t id)
{
    const int64_t timeout_ms = self->options->worker_timeout_ms;
    const struct peer *peer = &self->members[id].peer;
    if (is_own_id(self->options, id))
        return AWAITED_LIVE;
    /* The more workers, the rarer the looks, so that waiting stays cheap. */
    const size_t gap_ms = min_size((size_t)timeout_ms / 4, 250 + 20 * self->options->workers);
    if (!peer->watched || storage_now_ms(self->run->storage) - peer->looked_ms >= (int64_t)gap_ms)
        observe(self, id);
    if (peer_is_gone(peer, timeout_ms))
        return AWAITED_GONE;
    const enum peer_state state = peer_state(peer, timeout_ms);
    return state == PEER_ALIVE || state == PEER_UNKNOWN ? AWAITED_LIVE : AWAITED_DOWN;
}

const enum worker_state *worker_states(struct membership *self, const bool *expected,
                                       const bool *delivered)
{
    for (int64_t id = 0; id < (int64_t)self->options->workers; id++) {
        if (expected && !expected[id])
            self->states[id] = NOT_EXPECTED;
        else if (delivered ? delivered[id] : is_own_id(self->options, id))
            self->states[id] = DELIVERED;
        else
            self->states[id] = if_awaited(self, id);
    }
    return self->states;
}

const enum worker_state *worker_state_of_one(struct membership *self, int64_t awaited)
{
    for (int64_t id = 0; id < (int64_t)self->options->workers; id++)
        self->states[id] = id == awaited ? if_awaited(self, id) : NOT_EXPECTED;
    return self->states;
}

int64_t membership_leader(struct membership *self, const enum worker_state *states)
{
    if (chain_owner(self->options) >= 0)
        return chain_owner(self->options);
    const enum worker_state preferred = if_awaited(self, self->preferred);
    if (preferred != AWAITED_LIVE) /* So may its successors be. */
        watch_everyone(self);
    if (!states && preferred != AWAITED_GONE)
        return self->preferred;
    int64_t id = 0;
    while (!is_own_id(self->options, id) &&
           ((states && is_awaited(states[id])) || if_awaited(self, id) == AWAITED_GONE))
        id++;
    return id;
}

bool membership_may_initialize(const struct membership *self)
{
    for (int64_t id = 0; id < (int64_t)self->options->workers; id++)
        if (!is_own_id(self->options, id) && !self->members[id].cannot_initialize)
            return true;
    return false;
}

/* One that only waits takes far less than this share of a core. */
static bool has_rested(struct member *member)
{
    const double used = host_process_seconds(member->pid), before = member->used_seconds;
    member->used_seconds = used;
    return used - before < 0.05 * clock_lap(&member->used_at) && before > 0 && used >= before;
}

size_t membership_neighbours(struct membership *self, size_t enough)
{
    size_t count = 1;
    for (int64_t id = 0; id < (int64_t)self->options->workers && count < enough; id++) {
        struct member *member = &self->members[id];
        const bool is_elsewhere = member->peer.has_beat && !member->shares_cores &&
                                  member->peer.process != PROCESS_ENDED && !member->peer.has_left;
        count += !is_elsewhere && if_awaited(self, id) == AWAITED_LIVE && member->shares_cores &&
                 !(member->peer.process == PROCESS_RUNS && has_rested(member));
    }
    return count;
}
