/* An update as whole numbers modulo 2^32 or 2^64, which masks can hide and still add up. A word
 * holds one float's change, times its author's share of the weight. */
#pragma once

#include "privacy/masks.h"
#include "update/update.h"

/* Narrow words take changes below 1, in steps of 2^-30, and halve the time and the traffic. Wide
 * ones take changes below 2^16, in steps of 2^-46. Small tensors and doubles are always wide. */
enum width { NARROW, WIDE, WIDTHS };

/* What all who mask agree on. */
struct fixed_format {
    const struct checkpoint *layouts[MASKED_PARTS]; /* The first is the parent, with its data. */
    enum width least;
    size_t members;
};

/* One member's update, or the survivors' sum. */
struct fixed_update {
    struct checkpoint *const *parts;
    struct weights shares; /* Of the weight of all who mask. */
    const struct mask *masks;
    size_t mask_count;
};

/* Sets the least width that an update needs. Refuses one that none can carry. */
bool fixed_measure(struct fixed_format *format, struct checkpoint *const *parts, struct error *err);

/* A tensor of words of each width, and batch norm's counts of steps as they are. */
struct checkpoint *fixed_outline(const struct fixed_format *format, struct error *err);

/* Writes the masked words. A count that the update lacks is zeros. */
bool fixed_encode(struct fixed_format format, struct fixed_update update, struct checkpoint *file,
                  struct error *err);

/* Adds up the files and the masks. Writes the weighted mean of the models, and the other sums. */
bool fixed_decode(struct fixed_format format, struct fixed_update sum,
                  struct checkpoint *const *files, size_t count, struct error *err);
