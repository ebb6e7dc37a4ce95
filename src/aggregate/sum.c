#include "aggregate/sum.h"

#include <string.h>

#include "base/memory.h"

enum { PIECE = 1024 };

void sum_add(const struct dtype *dtype, double *sums, const void *values, size_t count,
             double weight, bool first)
{
    const size_t width = dtype->bits / 8;
    if (dtype->kind != NUMBER_FLOAT) {
        if (first)
            memcpy(sums, values, count * width);
        else
            dtype_maximum(dtype, sums, values, count);
        return;
    }
    if (dtype == dtype_f32) { /* The usual case, in one pass. */
        const float *floats = values;
        for (size_t i = 0; i < count; i++)
            sums[i] = first ? weight * floats[i] : sums[i] + weight * floats[i];
        return;
    }
    for (size_t at = 0; at < count; at += PIECE) {
        double piece[PIECE];
        size_t size = min_size(PIECE, count - at);
        dtype_decode(dtype, piece, (const char *)values + at * width, size);
        for (size_t i = 0; i < size; i++)
            sums[at + i] = first ? weight * piece[i] : sums[at + i] + weight * piece[i];
    }
}
