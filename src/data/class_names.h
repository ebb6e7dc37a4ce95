/* Telling classes' names apart. */
#pragma once

#include "base/json.h"

/* The same for names that differ only in case, spacing or a full stop at the end, and for 1 and
 * 1.0. Release with free(). */
char *loose_spelling(const char *name, struct error *err);

/* By that, and for numbers by their value: 07 is 7, and 0.50 is 0.5. */
bool spelt_alike(const char *first, const char *second);

/* Finds two names in the list that are spelt alike. */
bool find_alike_classes(const json_t *classes, const char *pair[2]);

/* An object from each name in the list, as it is and trimmed, to its place. */
json_t *number_classes(const json_t *classes, struct error *err);

/* Whether it can be shown and stored as it is. */
bool is_printable(struct span name);

/* The first few of a list's names, or of an object's keys: "cat, dog, fox, ...". */
struct class_sample {
    char text[200];
};

struct class_sample sample_classes(const json_t *classes);

/* Counts a name in an object, as it would be printed. Gives its count so far, or 0 without memory.
 */
size_t tally_name(json_t *tally, struct span name);
bool is_tallied(const json_t *tally, struct span name);
