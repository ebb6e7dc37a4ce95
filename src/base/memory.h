/* Allocation that reports failure, and arithmetic on sizes that cannot wrap around. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

static inline size_t min_size(size_t a, size_t b)
{
    return a < b ? a : b;
}

static inline size_t max_size(size_t a, size_t b)
{
    return a > b ? a : b;
}

static inline size_t divide_up(size_t count, size_t unit)
{
    return count / unit + (count % unit != 0);
}

/* These two saturate at SIZE_MAX, which no allocation and no limit accepts. */
static inline size_t size_product(size_t a, size_t b)
{
    size_t product;
    return __builtin_mul_overflow(a, b, &product) ? SIZE_MAX : product;
}

static inline size_t size_sum(size_t a, size_t b)
{
    return a > SIZE_MAX - b ? SIZE_MAX : a + b;
}

static inline size_t round_up(size_t count, size_t unit)
{
    return size_product(divide_up(count, unit), unit);
}

/* Zeroed, and never NULL on success, even for no elements. Release with free(). */
void *allocate(size_t count, size_t size, struct error *err);

/* Returns `items`, moved if need be, with room for `wanted`. On failure `items` stays valid. */
void *grow(void *items, size_t *capacity, size_t wanted, size_t size, struct error *err);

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
