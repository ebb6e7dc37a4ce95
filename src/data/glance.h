/* A look at a few pictures, to find out whether they decode to anything. The files are drawn by
 * their content, so the same ones are seen in whatever order they come. */
#pragma once

#include "data/format.h"

enum { GLANCED_FILES = 16 };

/* The lowest ranks so far, in order. Starts as {0}. */
struct glance_ranks {
    uint32_t lowest[GLANCED_FILES];
    size_t count;
};

/* Whether a file of this rank is among the lowest so far. */
bool glance_is_due(struct glance_ranks *ranks, uint32_t rank);

void glance_at(struct glance *glance, const struct contents *contents,
               const struct preparation *preparation);

/* Warns if many pictures are nearly flat, or if pixel_range does nothing. */
void glance_judge(struct dataset_index *dataset, const struct glance_ranks *ranks);
