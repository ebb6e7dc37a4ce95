/* The one rule for whether a worker lives, shared by its peers, its successors and the tools. Only
 * the observer's own clock is used. */
#pragma once

#include <jansson.h>

#include "base/host.h"

/* In a folder, and in the slowest storage. */
enum { BEAT_INTERVAL_MS = 1000, MAX_BEAT_INTERVAL_MS = 4000 };

/* What has been seen of one id's heartbeat. Starts as {0}. */
struct peer {
    int64_t looked_ms, changed_ms;
    int64_t generation, counter, interval_ms;
    bool watched, has_beat, has_left;
    bool
        seen_to_beat; /* It has changed since the first look, so it is not left over from before. */
    enum { PROCESS_ELSEWHERE, PROCESS_RUNS, PROCESS_ENDED } process;
};

enum peer_state {
    PEER_ABSENT,  /* It has never started. */
    PEER_UNKNOWN, /* It is on another machine, and has not been watched for long enough. */
    PEER_ALIVE,
    PEER_STALLED, /* Its process exists, but its lease has expired. */
    PEER_DEAD,
    PEER_LEFT,
};

/* `beat` is NULL if none of this run could be read. */
void peer_observe(struct peer *peer, const json_t *beat, const struct process_identity *observer,
                  int64_t now_ms);

/* How long a silence ends its lease. Its own timeout may be longer, and its beats further apart. */
int64_t peer_lease_ms(const struct peer *peer, int64_t timeout_ms);
enum peer_state peer_state(const struct peer *peer, int64_t timeout_ms);

/* Whether others may go on without it. One that is down has its lease to come back in. */
bool peer_is_gone(const struct peer *peer, int64_t timeout_ms);
