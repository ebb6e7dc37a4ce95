#include "federation/liveness.h"

#include <string.h>

#include "base/json.h"
#include "base/size.h"

void peer_observe(struct peer *peer, const json_t *beat, const struct process_identity *observer,
                  int64_t now_ms)
{
    const bool first = !peer->watched;
    const bool changed =
        beat && (!peer->has_beat || peer->counter != json_integer_at(beat, "counter") ||
                 peer->generation != json_integer_at(beat, "generation"));
    peer->watched = true;
    peer->looked_ms = now_ms;
    if (first || changed)
        peer->changed_ms = now_ms;
    if (!beat)
        return;
    peer->has_beat = true;
    peer->seen_to_beat |= changed && !first;
    peer->has_left = json_is_true(json_object_get(beat, "left"));
    peer->generation = json_integer_at(beat, "generation");
    peer->counter = json_integer_at(beat, "counter");
    peer->interval_ms =
        (int64_t)min_size((size_t)json_integer_at(beat, "interval_ms"), MAX_BEAT_INTERVAL_MS);
    if (!*observer->system || strcmp(json_text_at(beat, "system"), observer->system) != 0)
        peer->process = PROCESS_ELSEWHERE;
    else if (host_process_runs(json_integer_at(beat, "pid"), json_integer_at(beat, "started")))
        peer->process = PROCESS_RUNS;
    else
        peer->process = PROCESS_ENDED;
}

int64_t peer_lease_ms(const struct peer *peer, int64_t timeout_ms)
{
    return timeout_ms > 3 * peer->interval_ms ? timeout_ms : 3 * peer->interval_ms;
}

static bool lease_has_expired(const struct peer *peer, int64_t timeout_ms)
{
    return peer->looked_ms - peer->changed_ms >= peer_lease_ms(peer, timeout_ms);
}

enum peer_state peer_state(const struct peer *peer, int64_t timeout_ms)
{
    if (!peer->has_beat)
        return PEER_ABSENT;
    if (peer->has_left)
        return PEER_LEFT;
    if (peer->process == PROCESS_ENDED)
        return PEER_DEAD;
    if (lease_has_expired(peer, timeout_ms))
        return peer->process == PROCESS_RUNS ? PEER_STALLED : PEER_DEAD;
    return peer->seen_to_beat || peer->process == PROCESS_RUNS ? PEER_ALIVE : PEER_UNKNOWN;
}

bool peer_is_gone(const struct peer *peer, int64_t timeout_ms)
{
    return lease_has_expired(peer, timeout_ms) || (peer->has_left && peer->seen_to_beat);
}
