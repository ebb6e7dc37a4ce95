#include "aggregate/staleness.h"

#include "base/size.h"

enum { PIECE = 1024 };

/* update = onto + weight * (update - from) */
static void move_tensor(const struct tensor *update, const struct tensor *from,
                        const struct tensor *onto, double weight)
{
    double values[PIECE], before[PIECE], start[PIECE];
    for (size_t first = 0; first < update->count; first += PIECE) {
        const size_t count = min_size(PIECE, update->count - first),
                     at = first * update->dtype->bits / 8;
        dtype_decode(update->dtype, values, (const char *)update->data + at, count);
        dtype_decode(update->dtype, before, (const char *)from->data + at, count);
        dtype_decode(update->dtype, start, (const char *)onto->data + at, count);
        for (size_t i = 0; i < count; i++)
            values[i] = start[i] + weight * (values[i] - before[i]);
        dtype_encode(update->dtype, (char *)update->data + at, values, count);
    }
}

/* A statistic is a measurement, not a step: an old change could take a variance below zero. */
void rebase_stale_update(struct checkpoint *update, const struct checkpoint *base,
                         const struct checkpoint *newest, int64_t staleness)
{
    const double weight = 1 / sqrt(1 + (double)staleness);
    for (size_t i = 0; i < update->count; i++) {
        const struct tensor *onto = &newest->tensors[i];
        if (onto->role == ROLE_PARAMETER || onto->role == ROLE_STATISTIC)
            move_tensor(&update->tensors[i],
                        onto->role == ROLE_PARAMETER ? &base->tensors[i] : onto, onto, weight);
    }
}
