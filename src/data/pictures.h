/* Labelled pictures in memory, as bytes. */
#pragma once

#include "data/catalog.h"

struct pictures {
    size_t count, side;
    uint8_t *pixels; /* [picture][3][side][side] */
    uint32_t *labels;
};

static inline size_t picture_bytes(size_t side)
{
    return 3 * side * side;
}

/* Borrows from `all`. */
static inline struct pictures pictures_slice(const struct pictures *all, size_t first, size_t count)
{
    return (struct pictures){count, all->side, all->pixels + first * picture_bytes(all->side),
                             all->labels + first};
}

/* Release whether these succeed or not. */
bool pictures_reserve(struct pictures *pictures, size_t count, size_t side, struct error *err);

/* Loads the split's pictures with these distinct indices, in this order. NULL stands for all. */
bool pictures_load(struct pictures *pictures, const struct catalog *catalog, enum split split,
                   const uint32_t *indices, size_t count, size_t side, struct error *err);

/* Classes that differ in their stripes and colour, under noise: for trying things without data. */
bool pictures_generate(struct pictures *pictures, size_t count, size_t classes, size_t side,
                       uint64_t seed, enum split split, struct error *err);

void pictures_release(struct pictures *pictures);
