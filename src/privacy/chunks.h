/* A layer over storage works on whole chunks, while its callers put and get any range. */
#pragma once

#include "base/memory.h"

enum { CHUNK_BYTES = 1 << 16 };

/* An empty file has one too. */
static inline size_t chunk_count(uint64_t file_size)
{
    return max_size(divide_up(file_size, CHUNK_BYTES), 1);
}

static inline size_t chunk_size(uint64_t file_size, size_t index)
{
    return min_size(CHUNK_BYTES, file_size - index * CHUNK_BYTES);
}

/* Each byte is put once, so a chunk is in memory only until it is full. Set the first two. */
struct chunk_writer {
    bool (*take)(void *context, size_t index, const uint8_t *data, size_t size, struct error *err);
    void *context;
    struct open_chunk *chunks;
    size_t count, capacity;
};

bool chunks_put(struct chunk_writer *self, const void *data, size_t size, uint64_t offset,
                struct error *err);

/* Hands over the last chunk, if that is short. */
bool chunks_flush(struct chunk_writer *self, uint64_t file_size, struct error *err);
void chunks_release(struct chunk_writer *self);

/* Holds the chunk that was last read in part. */
struct chunk_reader {
    bool (*fetch)(const void *context, size_t index, uint8_t *data, size_t size, struct error *err);
    size_t held; /* Its index, or SIZE_MAX for none. */
    uint8_t chunk[CHUNK_BYTES];
};

bool chunks_get(struct chunk_reader *self, const void *context, uint64_t file_size, void *data,
                size_t size, uint64_t offset, struct error *err);
