/* An update as whole numbers modulo 2^32 or 2^64, which masks can hide and still add up. A word
 * holds one float's change, times its author's share of the weight. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "privacy/masks.h"

/* Narrow words take changes below 1, in steps of 2^-30, and halve the time and the traffic. Wide
 * ones take changes below 2^16, in steps of 2^-46. Small tensors and doubles are always wide. */
enum width { NARROW, WIDE, WIDTHS };

/* The least width that the model's change needs. Refuses one that none can carry. */
bool fixed_measure(const struct checkpoint *model, const struct checkpoint *parent,
                   enum width *width, struct error *err);

/* With a tensor of words of each width, and batch norm's counts of steps as they are. */
struct checkpoint *fixed_create(const struct checkpoint *model, enum width least,
                                struct error *err);

/* The shares of all that are summed come to at most 1. */
void fixed_encode(struct checkpoint *fixed, const struct checkpoint *model,
                  const struct checkpoint *parent, double share);

/* Counts take the maximum. */
void fixed_add(struct checkpoint *sum, const struct checkpoint *fixed);

void fixed_mask(struct checkpoint *fixed, const struct mask *masks, size_t count);

/* The weighted mean of the models whose shares came to `share`, with its floats as doubles. */
struct checkpoint *fixed_mean(const struct checkpoint *sum, const struct checkpoint *parent,
                              double share, struct error *err);
