#include "federation/quorum.h"

#include "base/size.h"

struct quorum quorum_decide(struct quorum_rule rule, const enum worker_state *states,
                            size_t workers, int64_t reached_ms)
{
    size_t count[AWAITED_GONE + 1] = {0};
    for (size_t id = 0; id < workers; id++)
        count[states[id]]++;
    const size_t needed = min_size(rule.min_workers, workers - count[NOT_EXPECTED]);
    const bool reached = count[DELIVERED] >= needed,
               nobody_to_wait_for = count[AWAITED_LIVE] + count[AWAITED_DOWN] == 0,
               overdue = rule.round_timeout_ms >= 0 && reached_ms >= rule.round_timeout_ms;
    return (struct quorum){reached, count[DELIVERED] + count[AWAITED_LIVE] < needed,
                           reached && (nobody_to_wait_for || overdue)};
}
