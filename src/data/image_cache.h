/* Decoded images in a file on a local disk. It has no name, so no crash leaves it behind. */
#pragma once

#include "base/memory.h"

struct image_cache {
    const char *folder;
    int file;
    size_t image_bytes;
    size_t unsynced;      /* Bytes that may not have left memory. */
    struct bytes fetched; /* The images last read. */
};

/* Takes room for `capacity` images in $TMPDIR, or else in /var/tmp. */
struct image_cache *image_cache_open(size_t capacity, size_t image_bytes, struct error *err);
void image_cache_close(struct image_cache *cache);

/* Writes a part of an image's record. */
bool image_cache_write(struct image_cache *cache, size_t slot, size_t offset, const uint8_t *data,
                       size_t size, struct error *err);

/* Starts reading in the background. */
void image_cache_expect(const struct image_cache *cache, size_t slot);

/* Reads an image to that place among the fetched ones. */
bool image_cache_fetch(struct image_cache *cache, size_t slot, size_t place, struct error *err);
