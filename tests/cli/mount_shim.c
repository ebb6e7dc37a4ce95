/* Preloaded into a program, this makes its folders behave as the mount that MOUNT names. */
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static bool mount_is(const char *kind)
{
    const char *mount = getenv("MOUNT");
    return mount && strcmp(mount, kind) == 0;
}

static int refuse(int code)
{
    errno = code;
    return -1;
}

static bool is_named(int file, const char *part)
{
    char link[64], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    return readlink(link, path, sizeof path - 1) > 0 && strstr(path, part);
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved.
int linkat(int from_folder, const char *from, int to_folder, const char *to, int flags)
{
    struct stat first, second;
    if (mount_is("links_fail"))
        return refuse(EIO);
    if (mount_is("links_stay_in_folder") && fstat(from_folder, &first) == 0 &&
        fstat(to_folder, &second) == 0 && first.st_ino != second.st_ino)
        return refuse(EPERM);
    if (mount_is("models_vanish") && strncmp(to, "model_combined", strlen("model_combined")) == 0)
        return refuse(ENOENT);
    return (int)syscall(SYS_linkat, from_folder, from, to_folder, to, flags);
}

ssize_t pwrite64(int file, const void *data, size_t size, off64_t offset)
{
    struct stat status;
    if (mount_is("cannot_seek") && fstat(file, &status) == 0 && offset != status.st_size)
        return refuse(ESPIPE);
    return syscall(SYS_pwrite64, file, data, size, offset);
}

ssize_t pread64(int file, void *data, size_t size, off64_t offset)
{
    static int stale_reads = 2;
    if (mount_is("slow_update") && is_named(file, "/model_2_"))
        nanosleep(&(struct timespec){.tv_nsec = 200000000}, NULL);
    if (mount_is("stale_state") && is_named(file, "/state/worker_") && stale_reads-- > 0)
        return refuse(ESTALE);
    return syscall(SYS_pread64, file, data, size, offset);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
