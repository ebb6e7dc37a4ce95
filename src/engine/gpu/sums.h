/* Long sums, in a fixed order. */
#pragma once

#include "engine/gpu/device.h"

/* Into how many chunks to cut each of so many sums, which a second launch then adds up. */
size_t chunks_for(size_t sums, size_t terms);

/* The floats that those chunks need, for this many terms or fewer. */
static inline size_t chunks_room(size_t sums, size_t terms)
{
    return chunks_for(sums, terms) * sums;
}

/* The size of team that suits so many sums. */
size_t members_for(size_t sums, size_t terms);

/* The sum of each column of a matrix, or of its squares. */
void sum_columns(struct device *device, struct column_arguments matrix, const struct buffer *from,
                 const struct buffer *room, const struct buffer *to);
