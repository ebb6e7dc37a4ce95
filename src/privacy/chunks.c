#include "privacy/chunks.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

struct open_chunk {
    uint8_t *data;
    size_t filled;
};

static struct open_chunk *chunk_at(struct chunk_writer *self, size_t index, struct error *err)
{
    struct open_chunk *chunks = grow(self->chunks, &self->capacity, index + 1, sizeof *chunks, err);
    if (!chunks)
        return NULL;
    for (self->chunks = chunks; self->count <= index; self->count++)
        chunks[self->count] = (struct open_chunk){0};
    return &chunks[index];
}

static bool fill(struct chunk_writer *self, uint64_t at, const uint8_t *data, size_t length,
                 struct error *err)
{
    struct open_chunk *chunk = chunk_at(self, at / CHUNK_BYTES, err);
    if (!chunk ||
        (length < CHUNK_BYTES && !chunk->data && !(chunk->data = allocate(1, CHUNK_BYTES, err))))
        return false;
    chunk->filled += length;
    assert(chunk->filled <= CHUNK_BYTES);
    if (chunk->data)
        memcpy(chunk->data + at % CHUNK_BYTES, data, length);
    if (chunk->filled < CHUNK_BYTES)
        return true;
    const bool taken = self->take(self->context, at / CHUNK_BYTES, chunk->data ? chunk->data : data,
                                  CHUNK_BYTES, err);
    free(chunk->data);
    chunk->data = NULL;
    return taken;
}

bool chunks_put(struct chunk_writer *self, const void *data, size_t size, uint64_t offset,
                struct error *err)
{
    for (size_t done = 0, length; done < size; done += length) {
        length = min_size(size - done, CHUNK_BYTES - (offset + done) % CHUNK_BYTES);
        if (!fill(self, offset + done, (const uint8_t *)data + done, length, err))
            return false;
    }
    return true;
}

bool chunks_flush(struct chunk_writer *self, uint64_t file_size, struct error *err)
{
    const size_t index = chunk_count(file_size) - 1;
    const struct open_chunk *last = chunk_at(self, index, err);
    for (size_t i = 0; last && i <= index; i++)
        assert(self->chunks[i].filled == chunk_size(file_size, i));
    return last && (last->filled == CHUNK_BYTES ||
                    self->take(self->context, index, last->data, last->filled, err));
}

void chunks_release(struct chunk_writer *self)
{
    for (size_t i = 0; i < self->count; i++)
        free(self->chunks[i].data);
    free(self->chunks);
}

bool chunks_get(struct chunk_reader *self, const void *context, uint64_t file_size, void *data,
                size_t size, uint64_t offset, struct error *err)
{
    for (size_t done = 0, length; done < size; done += length) {
        const size_t index = (offset + done) / CHUNK_BYTES, within = (offset + done) % CHUNK_BYTES;
        length = min_size(size - done, CHUNK_BYTES - within);
        const bool is_direct = length == CHUNK_BYTES && self->held != index;
        uint8_t *to = (uint8_t *)data + done, *room = is_direct ? to : self->chunk;
        if (self->held != index &&
            !self->fetch(context, index, room, chunk_size(file_size, index), err)) {
            memset(to, 0, length); /* What has failed its check must not stay with the caller. */
            self->held = SIZE_MAX;
            return false;
        }
        if (!is_direct) {
            self->held = index;
            memcpy(to, self->chunk + within, length);
        }
    }
    return true;
}
