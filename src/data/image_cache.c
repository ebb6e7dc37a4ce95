/* The file is read with pread() and never mapped, so that it counts against no limit on memory. */
#include "data/image_cache.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/text.h"

/* Pages that wait to be written cannot be reclaimed, and would count against a cgroup. */
enum { MAX_UNSYNCED_BYTES = 16 << 20 };

static bool create_file(struct image_cache *cache, size_t bytes, struct error *err)
{
    char *path = format_text(err, "%s/fedavg-XXXXXX", cache->folder);
    if (!path)
        return false;
    struct statfs disk;
    cache->file = mkostemp(path, O_CLOEXEC);
    const bool made = (cache->file >= 0 && unlink(path) == 0 && fstatfs(cache->file, &disk) == 0) ||
                      fail_system(err, errno, "cannot write in %s", cache->folder);
    free(path);
    if (!made)
        return false;
    if (disk.f_type == TMPFS_MAGIC || disk.f_type == RAMFS_MAGIC)
        return fail(err, "%s is in memory itself", cache->folder);
    if (bytes > size_product(disk.f_bavail, (size_t)disk.f_bsize))
        return fail(err, "%s has less than their %.0f MB free", cache->folder, (double)bytes / 1e6);
    /* Reserving keeps neighbours that start together from all counting on the same room. */
    if (fallocate(cache->file, 0, 0, (off_t)bytes) != 0 && errno != EOPNOTSUPP)
        return fail_system(err, errno, "cannot take %.0f MB in %s", (double)bytes / 1e6,
                           cache->folder);
    posix_fadvise(cache->file, 0, 0, POSIX_FADV_RANDOM);
    return true;
}

struct image_cache *image_cache_open(size_t capacity, size_t image_bytes, struct error *err)
{
    struct image_cache *cache = allocate(1, sizeof *cache, err);
    if (!cache)
        return NULL;
    const char *folder = getenv("TMPDIR");
    *cache = (struct image_cache){folder && *folder ? folder : "/var/tmp", -1, image_bytes};
    if (create_file(cache, size_product(capacity, image_bytes), err))
        return cache;
    image_cache_close(cache);
    return NULL;
}

void image_cache_close(struct image_cache *cache)
{
    if (!cache)
        return;
    if (cache->file >= 0)
        close(cache->file);
    free(cache->fetched.data);
    free(cache);
}

/* A regular file gives a short count only when it is full, or has been cut. */
static bool check_moved(const struct image_cache *cache, ssize_t moved, size_t wanted, int if_short,
                        struct error *err)
{
    return moved == (ssize_t)wanted ||
           fail_system(err, moved < 0 ? errno : if_short, "the cache of examples in %s has failed",
                       cache->folder);
}

bool image_cache_write(struct image_cache *cache, size_t slot, size_t offset, const uint8_t *data,
                       size_t size, struct error *err)
{
    const off_t start = (off_t)(slot * cache->image_bytes + offset);
    if (!check_moved(cache, pwrite(cache->file, data, size, start), size, ENOSPC, err))
        return false;
    if ((cache->unsynced += size) < MAX_UNSYNCED_BYTES)
        return true;
    cache->unsynced = 0;
    return fdatasync(cache->file) == 0 || check_moved(cache, -1, 0, 0, err);
}

void image_cache_expect(const struct image_cache *cache, size_t slot)
{
    posix_fadvise(cache->file, (off_t)(slot * cache->image_bytes), (off_t)cache->image_bytes,
                  POSIX_FADV_WILLNEED);
}

bool image_cache_fetch(struct image_cache *cache, size_t slot, size_t place, struct error *err)
{
    const size_t size = cache->image_bytes;
    return bytes_reserve(&cache->fetched, (place + 1) * size, err) &&
           check_moved(
               cache,
               pread(cache->file, cache->fetched.data + place * size, size, (off_t)(slot * size)),
               size, EIO, err);
}
