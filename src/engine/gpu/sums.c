#include "engine/gpu/sums.h"

#include <math.h>

/* About what a large GPU runs at once. Eight teams in a group still read whole sectors. */
enum { THREADS_AT_ONCE = 1 << 18, MOST_MEMBERS = GROUP_THREADS / 8 };

size_t chunks_for(size_t sums, size_t terms)
{
    enum { FEW_TERMS = 16 * MOST_MEMBERS }; /* A launch takes longer than adding so few. */
    return terms <= FEW_TERMS
               ? 1
               : min_size((size_t)sqrt((double)terms) / 2, divide_up(THREADS_AT_ONCE / 8, sums));
}

size_t members_for(size_t sums, size_t terms)
{
    size_t members = 1;
    while (members < MOST_MEMBERS && 4 * members < terms && 2 * members * sums <= THREADS_AT_ONCE)
        members *= 2;
    return members;
}

void sum_columns(struct device *device, struct column_arguments matrix, const struct buffer *from,
                 const struct buffer *room, const struct buffer *to)
{
    const uint32_t chunks = (uint32_t)chunks_for(matrix.columns, matrix.rows), target = matrix.to,
                   sums = chunks * matrix.columns;
    if (chunks > 1) {
        matrix.to = 0;
        LAUNCH_TEAMS(device, sum_columns, sums, members_for(sums, matrix.rows / chunks), matrix,
                     from, NULL, room);
        matrix = (struct column_arguments){chunks, matrix.columns, .to = target};
        from = room;
    }
    LAUNCH_TEAMS(device, sum_columns, matrix.columns, members_for(matrix.columns, matrix.rows),
                 matrix, from, NULL, to);
}
