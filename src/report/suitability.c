#include "report/suitability.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/terminal.h"
#include "base/text.h"

enum verdict { OK, WARNING, FAULT };

static const struct file_system {
    uint32_t magic;
    enum verdict verdict;
    const char *description;
} file_systems[] = {
    {0x6969, OK, "NFS"},
    {0x0bd00bd0, OK, "Lustre"},
    {0x47504653, OK, "GPFS"},
    {0x00c36400, OK, "CephFS"},
    {0x19830326, OK, "BeeGFS"},
    {0xef53, OK, "ext4: local, so other machines must mount it"},
    {0x58465342, OK, "XFS: local, so other machines must mount it"},
    {0x9123683e, OK, "Btrfs: local, so other machines must mount it"},
    {0x2fc12fc1, OK, "ZFS: local, so other machines must mount it"},
    {0x01021994, WARNING, "tmpfs: fast, but the run will not survive a reboot"},
    {0x794c7630, WARNING, "overlayfs: the run may vanish with its container"},
    {0x65735546, WARNING, "FUSE: other machines may see new files late"},
    {0xfe534d42, WARNING, "SMB: other machines may see new files late"},
    {0xff534d42, WARNING, "SMB: other machines may see new files late"},
};

/* The default job needs about a tenth of this, and five workers on ResNet-50 three times as much.
 */
static const double comfortable_bytes = 1.5e9, least_bytes = 1e7;

PRINTF_LIKE(4, 5)
static void note(json_t *report, const char *name, enum verdict verdict, const char *format, ...)
{
    static const char *const words[] = {"ok", "warning", "fault"};
    char detail[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(detail, sizeof detail, format, arguments);
    va_end(arguments);
    json_t *check = json_pack("{ss ss so}", "name", name, "result", words[verdict], "detail",
                              json_safe_string(detail));
    if (json_array_append_new(json_object_get(report, "checks"), check) != 0 || verdict == FAULT)
        json_object_set_new(report, "usable", json_false());
}

static void check_file_system(json_t *report, const char *path)
{
    struct statfs facts;
    if (statfs(path, &facts) != 0) {
        note(report, "file system", FAULT, "%s", strerror(errno));
        return;
    }
    struct file_system found = {0, WARNING, "not one that we know"};
    for (size_t i = 0; i < COUNT_OF(file_systems); i++)
        found = file_systems[i].magic == (uint32_t)facts.f_type ? file_systems[i] : found;
    note(report, "file system", found.verdict, "%s", found.description);
    const double room = (double)facts.f_bavail * (double)facts.f_bsize;
    const enum verdict if_little = room < least_bytes ? FAULT : WARNING;
    note(report, "free space", room < comfortable_bytes ? if_little : OK,
         "%s; allow 9 model files' worth for each worker", format_bytes(room).text);
}

static void check_permissions(json_t *report, const struct stat *status)
{
    const mode_t mask = umask(0);
    umask(mask);
    if (status->st_mode & S_IWOTH)
        note(report, "permissions", WARNING, "every user can write here, and so change the run");
    else if ((status->st_mode & S_IWGRP) && (!(status->st_mode & S_ISGID) || (mask & S_IRWXG)))
        note(report, "permissions", WARNING,
             "to share a run with the group, use chmod g+s and umask 007");
    else
        note(report, "permissions", OK, "%s can write here",
             status->st_mode & S_IWGRP ? "the group" : "only the owner");
}

static void try_files(json_t *report, const char *path)
{
    char first[PATH_MAX + 32], second[sizeof first + 8];
    snprintf(first, sizeof first, "%s/.fedavg-check-XXXXXX", path);
    int file = mkstemp(first);
    if (file < 0 || write(file, first, sizeof first) != sizeof first || fsync(file) != 0) {
        note(report, "writing", FAULT, "%s", strerror(errno));
    } else {
        note(report, "writing", OK, "a file was written and synced");
        snprintf(second, sizeof second, "%s.link", first);
        if (link(first, second) == 0 && unlink(second) == 0)
            note(report, "hard links", OK, "they work");
        else
            note(report, "hard links", WARNING, "%s; min_workers will be refused", strerror(errno));
        if (fcntl(file, F_SETLK, &(struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET}) == 0)
            note(report, "locks", OK, "they work on this machine");
        else
            note(report, "locks", WARNING, "%s; the common log may lose lines", strerror(errno));
    }
    if (file >= 0 && (close(file) != 0) + (unlink(first) != 0) > 0)
        note(report, "clean-up", FAULT, "%s: %s", first, strerror(errno));
}

json_t *check_suitability(const char *path, struct error *err)
{
    json_t *report = json_pack("{sb s[]}", "usable", 1, "checks");
    char copy[PATH_MAX] = "", *nearest = copy;
    struct stat status = {0};
    append_text(copy, sizeof copy, "%s", path);
    /* Workers create the directory, so what counts is the nearest folder that exists. */
    bool found;
    while (!(found = stat(nearest, &status) == 0) && errno == ENOENT && strlen(nearest) > 1)
        nearest = dirname(nearest);
    if (!found && errno == ENOENT)
        found = stat(nearest = ".", &status) == 0;
    if (!found || !S_ISDIR(status.st_mode)) {
        note(report, "directory", FAULT, "%s: %s", nearest, strerror(found ? ENOTDIR : errno));
    } else {
        note(report, "directory", OK, "%s%s",
             strcmp(nearest, path) == 0 ? "" : "will be created under ", nearest);
        check_file_system(report, nearest);
        check_permissions(report, &status);
        try_files(report, nearest);
    }
    if (!report)
        error_set_memory(err);
    return report;
}
