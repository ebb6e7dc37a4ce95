/* The real file system. Every call opens its folder afresh: that makes an NFS client revalidate
 * what it has cached, and notices at once when the directory is gone. */
#include "fs/directory.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "fs/watch.h"

struct real_directory {
    struct directory directory;
    struct watch watch;
    char path[];
};

static bool is_shared(const struct directory *directory)
{
    return directory != user_paths();
}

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

static int open_folder(const struct directory *directory, const char *folder, size_t length)
{
    char path[PATH_MAX];
    const char *root = is_shared(directory) || length > 0 ? directory->path : ".";
    int written = snprintf(path, sizeof path, "%s%s%.*s", root, *root && length > 0 ? "/" : "",
                           (int)length, folder);
    if (written < 0 || (size_t)written >= sizeof path)
        return -ENAMETOOLONG;
    int follow = is_shared(directory) && length > 0 ? O_NOFOLLOW : 0;
    return result_of(open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC | follow));
}

static int open_parent(const struct directory *directory, const char *name)
{
    size_t length = (size_t)(base_name(name) - name);
    return open_folder(directory, name, length > 1 ? length - 1 : length);
}

static int open_with(const struct directory *directory, const char *name, int flags)
{
    flags |= O_CLOEXEC | O_NONBLOCK; /* Opening a FIFO must not hang. */
    if (!is_shared(directory))
        return result_of(open(name, flags, 0666));
    int parent = open_parent(directory, name);
    if (parent < 0)
        return parent;
    return closing(parent, result_of(openat(parent, base_name(name), flags | O_NOFOLLOW, 0666)));
}

static int real_open(struct directory *directory, const char *name, uint64_t *size)
{
    int handle = open_with(directory, name, O_RDONLY);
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

static int real_create(struct directory *directory, const char *name)
{
    return open_with(directory, name, O_WRONLY | O_CREAT | O_EXCL);
}

static int64_t real_read(struct directory *directory, int handle, void *data, size_t size,
                         uint64_t offset)
{
    (void)directory;
    ssize_t got = pread(handle, data, size, (off_t)offset);
    return got < 0 ? -errno : got;
}

static int64_t real_write(struct directory *directory, int handle, const void *data, size_t size,
                          uint64_t offset)
{
    (void)directory;
    ssize_t put = pwrite(handle, data, size, (off_t)offset);
    return put < 0 ? -errno : put;
}

static int real_sync(struct directory *directory, int handle)
{
    (void)directory;
    return result_of(fsync(handle));
}

static int real_close(struct directory *directory, int handle)
{
    (void)directory;
    return result_of(close(handle));
}

static int give_name(struct directory *directory, const char *from, const char *to, bool keep_old)
{
    int source = open_parent(directory, from), target = open_parent(directory, to);
    int result = source < 0 ? source : target;
    if (result >= 0)
        result = result_of(keep_old ? linkat(source, base_name(from), target, base_name(to), 0)
                                    : renameat(source, base_name(from), target, base_name(to)));
    return closing(source, closing(target, result));
}

static int real_link(struct directory *directory, const char *from, const char *to)
{
    return give_name(directory, from, to, true);
}

static int real_rename(struct directory *directory, const char *from, const char *to)
{
    return give_name(directory, from, to, false);
}

static int real_unlink(struct directory *directory, const char *name)
{
    int parent = open_parent(directory, name);
    return parent < 0 ? parent : closing(parent, result_of(unlinkat(parent, base_name(name), 0)));
}

static int real_make_folder(struct directory *directory, const char *folder)
{
    int parent = open_parent(directory, folder);
    return parent < 0 ? parent
                      : closing(parent, result_of(mkdirat(parent, base_name(folder), 0777)));
}

static int real_sync_folder(struct directory *directory, const char *folder)
{
    int handle = open_folder(directory, folder, strlen(folder));
    int result = handle < 0 ? handle : closing(handle, result_of(fsync(handle)));
    return result == -EINVAL ? 0 : result; /* Some file systems cannot sync a folder. */
}

static int real_list(struct directory *directory, const char *folder, entry_visitor *visit,
                     void *context)
{
    int handle = open_folder(directory, folder, strlen(folder));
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

static void real_wait(struct directory *directory, const char *folder, const char *prefix,
                      int64_t timeout_ms)
{
    watch_wait(&((struct real_directory *)directory)->watch, directory->path, folder, prefix,
               timeout_ms);
}

static int64_t real_now_ms(struct directory *directory)
{
    (void)directory;
    return (int64_t)(clock_seconds() * 1000);
}

static uint64_t real_unique(struct directory *directory)
{
    (void)directory;
    uint64_t bits;
    if (getrandom(&bits, sizeof bits, GRND_NONBLOCK) == sizeof bits)
        return bits;
    return (uint64_t)(clock_seconds() * 1e9) ^ (uint64_t)getpid() << 40;
}

static const struct directory_calls real_calls = {
    .open = real_open,
    .create = real_create,
    .read = real_read,
    .write = real_write,
    .sync = real_sync,
    .close = real_close,
    .link = real_link,
    .rename = real_rename,
    .unlink = real_unlink,
    .make_folder = real_make_folder,
    .sync_folder = real_sync_folder,
    .list = real_list,
    .wait = real_wait,
    .now_ms = real_now_ms,
    .unique = real_unique,
};

struct directory *user_paths(void)
{
    static struct directory paths = {.calls = &real_calls, .path = ""};
    return &paths;
}

/* Like mkdir -p. */
static int make_path(char *path)
{
    for (char *end = path; *end;) {
        end = strchrnul(end + 1, '/');
        char cut = *end;
        *end = '\0';
        int result = access(path, F_OK) == 0 ? 0 : result_of(mkdir(path, 0777));
        *end = cut;
        if (result < 0 && result != -EEXIST)
            return result;
    }
    return 0;
}

struct directory *directory_open(const char *path, bool create, struct error *err)
{
    struct real_directory *real = allocate(1, sizeof *real + strlen(path) + 1, err);
    if (!real)
        return NULL;
    memcpy(real->path, path, strlen(path) + 1);
    real->directory = (struct directory){.calls = &real_calls, .path = real->path};
    int made = create ? make_path(real->path) : 0;
    int handle = made < 0 ? made : open_folder(&real->directory, "", 0);
    if (closing(handle, handle) >= 0)
        return &real->directory;
    error_set(err, ERROR_FAILED, -handle, "cannot %s the directory %s",
              made < 0 ? "create" : "open", path);
    free(real);
    return NULL;
}

void directory_close(struct directory *directory)
{
    if (directory)
        watch_close(&((struct real_directory *)directory)->watch);
    free(directory);
}

int directory_append(struct directory *directory, const char *name, const char *text)
{
    int handle = open_with(directory, name, O_WRONLY | O_CREAT | O_APPEND);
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
