/* An update as whole numbers modulo 2^64, which masks can hide and still add up. */
#pragma once

#include "checkpoint/checkpoint.h"

/* A value may change by less than 2^RANGE_BITS in a round. Its share of the mean change is rounded
 * to a multiple of 2^-FRACTION_BITS. */
enum { RANGE_BITS = 16, FRACTION_BITS = 62 - RANGE_BITS };

/* A word for each float of the model, and batch norm's counts of steps as they are. */
struct checkpoint *fixed_create(const struct checkpoint *model, struct error *err);
struct tensor *fixed_words(const struct checkpoint *fixed);

/* Refuses a model whose change cannot be sent so. */
bool fixed_check(const struct checkpoint *model, const struct checkpoint *parent,
                 struct error *err);

/* The shares of all that are summed come to at most 1. */
void fixed_encode(struct checkpoint *fixed, const struct checkpoint *model,
                  const struct checkpoint *parent, double share);

/* Counts take the maximum. */
void fixed_add(struct checkpoint *sum, const struct checkpoint *fixed);

/* The weighted mean of the models whose shares came to `share`, with its floats as doubles. */
struct checkpoint *fixed_mean(const struct checkpoint *sum, const struct checkpoint *parent,
                              double share, struct error *err);
