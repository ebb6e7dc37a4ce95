/* Allocation that reports failure. */
#pragma once

#include "base/error.h"
#include "base/size.h"

/* Zeroed, and never NULL on success, even for no elements. Release with free(). */
void *allocate(size_t count, size_t size, struct error *err);

/* Returns `items`, moved if need be, with room for `wanted`. On failure `items` stays valid. */
void *grow(void *items, size_t *capacity, size_t wanted, size_t size, struct error *err);

/* Not zeroed. */
static inline void *allocate_raw(size_t size, struct error *err)
{
    return grow(NULL, &(size_t){0}, size, 1, err);
}

/* Memory that is freed all at once. Starts as {0}. */
struct allocations {
    struct allocation *latest;
};

void *allocate_in(struct allocations *all, size_t count, size_t size, struct error *err);
void allocations_release(struct allocations *all);

/* What this process could still take, under the machine's, its cgroup's and its own limits. */
size_t memory_spare(void);

char *duplicate(const char *text, struct error *err);

/* Zeroed, page-aligned memory for the engine. Pages that are never touched cost nothing. */
struct pages {
    void *start;
    size_t size;
};

bool pages_reserve(struct pages *pages, size_t size, struct error *err);
void pages_release(struct pages *pages);

/* A growing run of bytes. Starts as {0}; release with free(bytes.data). */
struct bytes {
    uint8_t *data;
    size_t size, capacity;
};

bool bytes_reserve(struct bytes *bytes, size_t capacity, struct error *err);
bool bytes_append(struct bytes *bytes, const void *data, size_t size, struct error *err);

uint64_t read_little_endian(const uint8_t *bytes, size_t count);
uint64_t read_big_endian(const uint8_t *bytes, size_t count);
void write_little_endian(uint8_t *bytes, size_t count, uint64_t value);
