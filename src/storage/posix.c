/* The real file system. Every call opens its folder afresh: that makes an NFS client revalidate
 * what it has cached, and notices at once when the directory is gone. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "storage/storage.h"
#include "storage/watch.h"

static int result_of(int returned)
{
    return returned < 0 ? -errno : returned;
}

/* Closes a descriptor that was only read, and passes `result` on. */
static int closing(int descriptor, int result)
{
    if (descriptor >= 0)
        close(descriptor);
    return result;
}

static int open_folder(const struct storage *storage, const char *folder, size_t length)
{
    char path[PATH_MAX];
    const char *root = !storage->is_private || length > 0 ? storage->path : ".";
    int written = snprintf(path, sizeof path, "%s%s%.*s", root, *root && length > 0 ? "/" : "",
                           (int)length, folder);
    if (written < 0 || (size_t)written >= sizeof path)
        return -ENAMETOOLONG;
    int follow = !storage->is_private && length > 0 ? O_NOFOLLOW : 0;
    return result_of(open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC | follow));
}

static int open_parent(const struct storage *storage, const char *name)
{
    size_t length = (size_t)(base_name(name) - name);
    return open_folder(storage, name, length > 1 ? length - 1 : length);
}

static int open_with(const struct storage *storage, const char *name, int flags)
{
    const mode_t mode = storage->is_secret ? 0600 : 0666;
    flags |= O_CLOEXEC | O_NONBLOCK; /* Opening a FIFO must not hang. */
    if (storage->is_private)
        return result_of(open(name, flags, mode));
    int parent = open_parent(storage, name);
    if (parent < 0)
        return parent;
    return closing(parent, result_of(openat(parent, base_name(name), flags | O_NOFOLLOW, mode)));
}

static int real_open(struct storage *storage, const char *name, uint64_t *size)
{
    int handle = open_with(storage, name, O_RDONLY);
    struct stat status;
    if (handle < 0)
        return handle;
    if (fstat(handle, &status) != 0)
        return closing(handle, -errno);
    if (!S_ISREG(status.st_mode))
        return closing(handle, S_ISDIR(status.st_mode) ? -EISDIR : -ENXIO);
    *size = (uint64_t)status.st_size;
    return handle;
}

static int real_create(struct storage *storage, const char *name)
{
    return open_with(storage, name, O_WRONLY | O_CREAT | O_EXCL);
}

static int64_t real_read(struct storage *storage, int handle, void *data, size_t size,
                         uint64_t offset)
{
    (void)storage;
    ssize_t got = pread(handle, data, size, (off_t)offset);
    return got < 0 ? -errno : got;
}

static int64_t real_write(struct storage *storage, int handle, const void *data, size_t size,
                          uint64_t offset)
{
    (void)storage;
    ssize_t put = pwrite(handle, data, size, (off_t)offset);
    return put < 0 ? -errno : put;
}

static int real_sync(struct storage *storage, int handle)
{
    (void)storage;
    return result_of(fsync(handle));
}

static int real_close(struct storage *storage, int handle)
{
    (void)storage;
    return result_of(close(handle));
}

static int real_append(struct storage *storage, const char *name, const char *text)
{
    int handle = open_with(storage, name, O_WRONLY | O_CREAT | O_APPEND);
    if (handle < 0)
        return handle;
    /* NFS clients overwrite each other's appends unless they lock. Closing flushes, then unlocks.
     */
    struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
    for (int attempt = 0; attempt < 50 && fcntl(handle, F_SETLK, &lock) != 0; attempt++) {
        if (errno != EAGAIN && errno != EACCES)
            break;
        usleep(2000);
    }
    int result = write(handle, text, strlen(text)) < 0 ? -errno : 0;
    return close(handle) != 0 && result == 0 ? -errno : result;
}

static int give_name(struct storage *storage, const char *from, const char *to, bool keep_old)
{
    int source = open_parent(storage, from), target = open_parent(storage, to);
    int result = source < 0 ? source : target;
    if (result >= 0)
        result = result_of(keep_old ? linkat(source, base_name(from), target, base_name(to), 0)
                                    : renameat(source, base_name(from), target, base_name(to)));
    return closing(source, closing(target, result));
}

static int real_link(struct storage *storage, const char *from, const char *to)
{
    return give_name(storage, from, to, true);
}

static int real_rename(struct storage *storage, const char *from, const char *to)
{
    return give_name(storage, from, to, false);
}

static int real_overwrite(struct storage *storage, const char *from, const char *to)
{
    uint64_t size = 0;
    const int source = real_open(storage, from, &size), target = open_with(storage, to, O_WRONLY);
    int result = source < 0 ? source : target;
    for (off_t at = 0; result >= 0 && (uint64_t)at < size;) {
        const ssize_t sent = sendfile(target, source, &at, size - (uint64_t)at);
        result = sent > 0 ? 0 : -(sent < 0 ? errno : EIO);
    }
    if (result >= 0)
        result = result_of(ftruncate(target, (off_t)size) != 0 ? -1 : fsync(target));
    return closing(source, closing(target, result));
}

static int real_unlink(struct storage *storage, const char *name)
{
    int parent = open_parent(storage, name);
    return parent < 0 ? parent : closing(parent, result_of(unlinkat(parent, base_name(name), 0)));
}

static int real_make_folder(struct storage *storage, const char *folder)
{
    int parent = open_parent(storage, folder);
    return parent < 0 ? parent
                      : closing(parent, result_of(mkdirat(parent, base_name(folder),
                                                          storage->is_secret ? 0700 : 0777)));
}

static int real_sync_folder(struct storage *storage, const char *folder)
{
    int handle = open_folder(storage, folder, strlen(folder));
    int result = handle < 0 ? handle : closing(handle, result_of(fsync(handle)));
    return result == -EINVAL ? 0 : result; /* Some file systems cannot sync a folder. */
}

static int real_list(struct storage *storage, const char *folder, entry_visitor *visit,
                     void *context)
{
    int handle = open_folder(storage, folder, strlen(folder));
    if (handle < 0)
        return handle;
    /* Without this, an NFS v3 client can miss a new name for over a minute. */
    (void)posix_fadvise(handle, 0, 0, POSIX_FADV_DONTNEED);
    DIR *stream = fdopendir(handle);
    if (!stream)
        return closing(handle, -errno);
    const struct dirent *entry;
    while (errno = 0, (entry = readdir(stream)))
        if (entry->d_name[0] != '.')
            visit(context, entry->d_name);
    int result = -errno;
    closedir(stream);
    return result;
}

static void real_wait(struct storage *storage, const char *folder, const char *prefix,
                      int64_t timeout_ms)
{
    watch_wait(storage->connection, storage->path, folder, prefix, timeout_ms);
}

static int64_t real_now_ms(struct storage *storage)
{
    (void)storage;
    return (int64_t)(clock_seconds() * 1000);
}

static uint64_t real_unique(struct storage *storage)
{
    (void)storage;
    uint64_t bits;
    if (getrandom(&bits, sizeof bits, GRND_NONBLOCK) == sizeof bits)
        return bits;
    return (uint64_t)(clock_seconds() * 1e9) ^ (uint64_t)getpid() << 40;
}

const struct system_calls real_system = {
    .open = real_open,
    .create = real_create,
    .read = real_read,
    .write = real_write,
    .sync = real_sync,
    .close = real_close,
    .append = real_append,
    .link = real_link,
    .rename = real_rename,
    .overwrite = real_overwrite,
    .unlink = real_unlink,
    .make_folder = real_make_folder,
    .sync_folder = real_sync_folder,
    .list = real_list,
    .wait = real_wait,
    .now_ms = real_now_ms,
    .unique = real_unique,
};

/* Like mkdir -p. */
static int make_path(const char *path)
{
    char part[PATH_MAX];
    for (const char *end = path; *end;) {
        end = strchrnul(end + 1, '/');
        snprintf(part, sizeof part, "%.*s", (int)(end - path), path);
        int result = access(part, F_OK) == 0 ? 0 : result_of(mkdir(part, 0777));
        if (result < 0 && result != -EEXIST)
            return result;
    }
    return 0;
}

bool system_find_folder(const char *path, bool create, bool *sticky, struct error *err)
{
    int made = create ? make_path(path) : 0;
    int handle = made < 0 ? made : open_folder(&(struct storage){.path = path}, "", 0);
    struct stat status;
    *sticky = handle >= 0 && fstat(handle, &status) == 0 && (status.st_mode & S_ISVTX);
    return closing(handle, handle) >= 0 || fail_system(err, -handle, "cannot %s the directory %s",
                                                       made < 0 ? "create" : "open", path);
}
