/* Whether a round may close: a pure function of who has delivered, who lives, and the time. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* There is one for each id. */
enum worker_state {
    NOT_EXPECTED,
    DELIVERED,
    AWAITED_LIVE,
    AWAITED_DOWN, /* Not started or not restarted, but still within its lease. */
    AWAITED_GONE,
};

struct quorum_rule {
    size_t min_workers;
    int64_t round_timeout_ms; /* Negative for none. */
};

struct quorum {
    bool reached; /* Enough have delivered. */
    bool blocked; /* Too few would have, even if all who live did. */
    bool may_close;
};

static inline bool is_awaited(enum worker_state attendance)
{
    return attendance >= AWAITED_LIVE;
}

/* `reached_ms` is how long the quorum has been reached for. */
struct quorum quorum_decide(struct quorum_rule rule, const enum worker_state *states,
                            size_t workers, int64_t reached_ms);
