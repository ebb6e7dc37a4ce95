/* An update's counts: F64 vectors that are simply added up, and that need not be the same for
 * everyone or in every round. They are the messages of a user's method and, under masks, a site's
 * scores. Under masks they are whole numbers. */
#pragma once

#include "checkpoint/checkpoint.h"

/* In the metadata of an update that has counts: an object with the length of each. */
#define COUNTS_KEY "counts"

#define MESSAGE_PREFIX "sent."

/* Under masks, such a count is summed only if every member has it. It is so like another that the
 * two sums would differ by those who lack it. */
#define UNANIMOUS_PREFIX "every."

/* Zeros, from such an object or from a file's. */
struct checkpoint *counts_create(json_t *lengths, struct error *err);
struct checkpoint *counts_room(const struct checkpoint *file, struct error *err);

/* Notes them in the file's metadata, unless they are NULL. */
bool counts_list(struct checkpoint *file, const struct checkpoint *counts, struct error *err);

/* Adds a vector, and gives its values. They stay where they are. */
double *counts_add_zeros(struct checkpoint *counts, const char *name, size_t length,
                         struct error *err);

/* The total gains those that it lacks. Both are in memory. */
bool counts_add(struct checkpoint *total, const struct checkpoint *term, struct error *err);

/* For masks, a message's value becomes two whole numbers, and their sums one value again. */
bool messages_split(struct checkpoint *counts, const struct checkpoint *messages,
                    struct error *err);
void messages_join(struct checkpoint *counts);

/* A number as digits, whose sums over the most workers are exact, and so need no order. It must be
 * below 2^117, and loses what is below 2^-117. */
enum { WIDE_DIGITS = 6 };
bool wide_split(double value, double digits[WIDE_DIGITS]);
double wide_join(const double digits[WIDE_DIGITS]);
