/* Labelled images in memory, as bytes. */
#pragma once

#include "data/dataset_index.h"

struct images {
    size_t count, side;
    uint8_t *pixels; /* [image][3][side][side] */
    uint32_t *labels;
};

static inline size_t image_bytes(size_t side)
{
    return 3 * side * side;
}

/* Borrows from `all`. */
static inline struct images images_slice(const struct images *all, size_t first, size_t count)
{
    return (struct images){count, all->side, all->pixels + first * image_bytes(all->side),
                           all->labels + first};
}

/* Release whether these succeed or not. */
bool images_reserve(struct images *images, size_t count, size_t side, struct error *err);

/* Loads the split's images with these distinct indices, in this order. NULL stands for all. */
bool images_load(struct images *images, const struct dataset_index *dataset, enum split split,
                 const uint32_t *indices, size_t count, size_t side, struct error *err);

/* Classes that differ in their stripes and colour, under noise: for trying things without data. */
bool images_generate(struct images *images, size_t count, size_t classes, size_t side,
                     uint64_t seed, enum split split, struct error *err);

void images_release(struct images *images);
