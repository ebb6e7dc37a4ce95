/* A site's data as counts that add up, under names "<split>/<what>".
 *
 * Each vector begins with a tally of those whom it is about. After that,
 *
 *     all            has nothing,
 *     classes        a tally for each class, and for each label one of those who lack it,
 *     sizes          a tally for each band of the pictures' longer side,
 *     intensities    how many pixels have each level, for red, green and blue, and
 *     side/<name>    as column/<name>, a tally for each value if there are just two, since a mean
 *                    then counts them; and the digits of the sum, and of that of the squares. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "data/dataset_index.h"

enum { PEOPLE, EXAMPLES, TALLY };
enum { FIRST_DIGIT = 3 * TALLY };

/* The first band ends there, and each but the last is twice the one before. */
enum { SIZE_BANDS = 9, SMALLEST_BAND = 32 };

enum { COLOURS = 3, LEVELS = 256 };

/* Without `in_full`, it has only the first two. It may add to the set's warnings. */
bool take_census(struct dataset_index *dataset, bool in_full, struct checkpoint *counts,
                 struct error *err);
