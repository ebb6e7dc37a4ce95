/* What tells images apart, wherever they lie and whatever they are called. */
#pragma once

#include "data/dataset_index.h"

/* Packs and runs store its results, so it must never change. */
uint64_t identity_of(const void *bytes, size_t size);

/* Sets the identities and the places, from the files' hashes. Test and validation images that are
 * copies of training images are left out; if most are, the set is refused. Equal rows of numbers
 * are only reported. */
bool dataset_identify(struct dataset_index *dataset, struct error *err);

/* Images with one identity are a unit: a group, or copies of each other. None is ever divided. */
struct member {
    uint64_t key; /* The same throughout a unit. */
    uint32_t image, label;
};

/* For qsort(). */
int by_key_and_image(const void *first, const void *second);

/* A split's images, sorted by a key that the seed draws from each identity. Release with free(). */
struct member *draw_members(const struct dataset_index *dataset, enum split split, uint64_t seed,
                            struct error *err);

/* Where the next unit starts. */
const struct member *unit_end(const struct member *first, const struct member *end);
