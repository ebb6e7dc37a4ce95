/* A look at a few images, to find out whether they decode to anything. The files are drawn by
 * their content, so the same ones are seen in whatever order they come. */
#pragma once

#include "data/format.h"

enum { CHECKED_FILES = 16 };

/* The lowest ranks so far, in order. Starts as {0}. */
struct sample_ranks {
    uint32_t lowest[CHECKED_FILES];
    size_t count;
};

/* Whether a file of this rank is among the lowest so far. */
bool sample_check_is_due(struct sample_ranks *ranks, uint32_t rank);

void sample_check_measure(struct sample_check *check, const struct contents *contents,
                          const struct preparation *preparation);

/* Without a pixel_range, fails if the values fill too little of their type's range. With one, warns
 * if it leaves many images flat, or does nothing. */
bool sample_check_judge(struct dataset_index *dataset, const struct sample_ranks *ranks,
                        bool has_range, struct error *err);
