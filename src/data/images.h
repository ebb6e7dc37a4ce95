/* Labelled images, as bytes: in memory, or in a cache on disk if they are too many for that. */
#pragma once

#include "data/dataset_index.h"
#include "data/image_cache.h"

struct images {
    size_t count, side;
    uint8_t *pixels; /* [image][3][side][side], unless there is a cache. */
    uint32_t *labels;
    struct image_cache *cache;
    uint32_t *slots; /* Where each image is in the cache. */
};

static inline size_t image_bytes(size_t side)
{
    return 3 * side * side;
}

/* Borrows from `all`. */
struct images images_slice(const struct images *all, size_t first, size_t count);

/* In these three, NULL indices stand for the first `count`. The first says that those images are
 * wanted soon. The second makes them ready for the third, until it is called again; then the first
 * `count` follow each other in memory. */
void images_expect(const struct images *images, const uint32_t *indices, size_t count);
bool images_fetch(const struct images *images, const uint32_t *indices, size_t count,
                  struct error *err);
const uint8_t *fetched_pixels(const struct images *images, const uint32_t *indices, size_t place);

/* Release whether these succeed or not. */
bool images_reserve(struct images *images, size_t count, size_t side, struct error *err);

/* Some of a split's images, by distinct indices. NULL stands for the first `count`. */
struct selection {
    enum split split;
    const uint32_t *indices;
    size_t count;
};

static inline struct selection whole_split(const struct dataset_index *dataset, enum split split)
{
    return (struct selection){split, NULL, dataset->counts[split]};
}

/* Loads the selections one after the other, in one pass over the files. */
bool images_load(struct images *images, const struct dataset_index *dataset,
                 const struct selection *selections, size_t selection_count, size_t side,
                 struct error *err);

/* Classes that differ in their stripes and colour, under noise: for trying things without data. */
bool images_generate(struct images *images, size_t count, size_t classes, size_t side,
                     uint64_t seed, enum split split, struct error *err);

void images_release(struct images *images);
