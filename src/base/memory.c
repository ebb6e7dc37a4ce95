#include "base/memory.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/host.h"

/* Of the engine's pages, which are touched only once training starts. */
static atomic_size_t reserved_bytes;

static size_t memory_in_use(void)
{
    return max_size(host_resident_bytes(), reserved_bytes);
}

size_t memory_spare(void)
{
    const size_t usable = host_usable_bytes();
    return min_size(usable - min_size(usable, memory_in_use()), host_address_room());
}

/* Linux grants more than there is and kills the process later, so we refuse first. */
static bool could_fit(size_t size)
{
    return size < (size_t)1 << 26 || size_sum(size, memory_in_use()) < host_usable_bytes();
}

static void *report_shortage(size_t size, struct error *err)
{
    error_set(err, ERROR_FAILED, 0, "out of memory (%.0f MB more were needed)", (double)size / 1e6);
    return NULL;
}

void *allocate(size_t count, size_t size, struct error *err)
{
    size_t total = max_size(size_product(count, size), 1);
    void *memory = could_fit(total) ? calloc(total, 1) : NULL;
    return memory ? memory : report_shortage(total, err);
}

void *grow(void *items, size_t *capacity, size_t wanted, size_t size, struct error *err)
{
    if (items && wanted <= *capacity)
        return items;
    size_t larger = max_size(wanted, size_sum(*capacity, *capacity / 2 + 8));
    size_t total = max_size(size_product(larger, size), 1);
    void *moved = could_fit(total) ? realloc(items, total) : NULL;
    if (!moved)
        return report_shortage(total, err);
    *capacity = larger;
    return moved;
}

char *duplicate(const char *text, struct error *err)
{
    char *copy = strdup(text);
    return copy ? copy : report_shortage(strlen(text), err);
}

bool pages_reserve(struct pages *pages, size_t size, struct error *err)
{
    size = max_size(size, 1);
    void *start = MAP_FAILED;
    if (could_fit(size))
        start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) {
        report_shortage(size, err);
        return false;
    }
    (void)madvise(start, size, MADV_HUGEPAGE); /* Only a hint: it saves TLB misses. */
    *pages = (struct pages){start, size};
    reserved_bytes += size;
    return true;
}

void pages_release(struct pages *pages)
{
    if (pages->start)
        munmap(pages->start, pages->size);
    reserved_bytes -= pages->size;
    *pages = (struct pages){0};
}

bool bytes_reserve(struct bytes *bytes, size_t capacity, struct error *err)
{
    uint8_t *data = grow(bytes->data, &bytes->capacity, capacity, 1, err);
    if (data)
        bytes->data = data;
    return data != NULL;
}

bool bytes_append(struct bytes *bytes, const void *data, size_t size, struct error *err)
{
    if (!bytes_reserve(bytes, size_sum(bytes->size, size), err))
        return false;
    if (size > 0)
        memcpy(bytes->data + bytes->size, data, size);
    bytes->size += size;
    return true;
}

uint64_t read_little_endian(const uint8_t *bytes, size_t count)
{
    uint64_t value = 0;
    while (count-- > 0)
        value = value << 8 | bytes[count];
    return value;
}

uint64_t read_big_endian(const uint8_t *bytes, size_t count)
{
    uint64_t value = 0;
    for (size_t i = 0; i < count; i++)
        value = value << 8 | bytes[i];
    return value;
}

void write_little_endian(uint8_t *bytes, size_t count, uint64_t value)
{
    for (size_t i = 0; i < count; i++, value >>= 8)
        bytes[i] = (uint8_t)value;
}

struct allocation {
    struct allocation *next;
    max_align_t data[];
};

void *allocate_in(struct allocations *all, size_t count, size_t size, struct error *err)
{
    struct allocation *made = allocate(1, size_sum(sizeof *made, size_product(count, size)), err);
    if (!made)
        return NULL;
    made->next = all->latest;
    all->latest = made;
    return made->data;
}

void allocations_release(struct allocations *all)
{
    for (struct allocation *each; (each = all->latest); free(each))
        all->latest = each->next;
}
