/* The examples of each person, so that people can be drawn as a whole. */
#pragma once

#include "data/images.h"

struct people {
    struct member *members; /* Sorted by person. */
    size_t count;
    uint32_t *drawn;
};

/* The images must have people. Release whether it succeeds or not. */
bool people_list(struct people *self, const struct images *images, struct error *err);
void people_release(struct people *self);

/* Turns a draw of indices into one of people at the same rate: each goes by the place of their
 * first example in `members`. Their examples are then in `drawn`, and it gives how many. */
size_t people_draw(struct people *self, const uint32_t *indices, size_t count);
