#include "report/suitability.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <mntent.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/json.h"
#include "base/terminal.h"
#include "run/names.h"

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

/* By their own manuals these have no links, and show other machines' files minutes late. */
static void check_mount(json_t *report, const char *path)
{
    char place[PATH_MAX];
    struct name type = {""};
    FILE *mounts = realpath(path, place) ? setmntent("/proc/self/mounts", "re") : NULL;
    size_t longest = 0;
    for (const struct mntent *mount; mounts && (mount = getmntent(mounts));) {
        const size_t length = strlen(mount->mnt_dir);
        if (length < longest || !starts_with(place, mount->mnt_dir) ||
            (length > 1 && place[length] && place[length] != '/'))
            continue;
        longest = length;
        type = name_of("%s",
                       strcmp(mount->mnt_type, "fuse") == 0 ? mount->mnt_fsname : mount->mnt_type);
    }
    if (mounts)
        endmntent(mounts);
    if (is_among(type.text, "fuse.rclone fuse.s3fs fuse.gcsfuse mountpoint-s3"))
        note(report, "mount", FAULT,
             "%s: workers do not see each other's files in a mounted bucket; name it as "
             "s3://BUCKET/PREFIX",
             type.text);
}

struct search {
    const char *name;
    bool found;
};

static void note_name(void *context, const char *name)
{
    struct search *search = context;
    search->found |= strcmp(name, search->name) == 0;
}

/* All that a worker does to a file, through the same code. */
static bool exercise(struct storage *storage, const char *folder, struct error *err)
{
    const struct name base = name_of("check-%016" PRIx64, storage_unique(storage));
    const struct file_name name = file_name_in(folder, base.text);
    struct search search = {base.text};
    struct bytes read = {0};
    bool works = file_publish(storage, name.text, "a", 1, PUT_IF_ABSENT, err) &&
                 file_publish(storage, name.text, "b", 1, PUT_REPLACE, err) &&
                 file_publish(storage, name.text, "c", 1, PUT_IF_ABSENT, err) &&
                 storage_list(storage, folder, note_name, &search, err) &&
                 file_read(storage, name.text, 16, &read, err);
    if (works && !(search.found && read.size == 1 && *read.data == 'b'))
        works = fail(err, "%s/%s does not show what was written to it", storage->path, name.text);
    storage_remove(storage, name.text);
    free(read.data);
    return works;
}

/* Of a run that is there already, we must be able to read the files and replace the few that
 * change. */
static bool check_access(const struct storage *storage, struct error *err)
{
    static const char *const names[] = {RUN_FILE, BEST_FILE, FINAL_FILE, FINAL_METRICS_FILE};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/%s", storage->path, names[i]);
        if (access(path, storage->only_owners_remove ? R_OK | W_OK : R_OK) != 0 && errno != ENOENT)
            return fail_system(err, errno, "cannot use %s", path);
    }
    return true;
}

static void try_locks(json_t *report, const char *path)
{
    char name[PATH_MAX + 32];
    snprintf(name, sizeof name, "%s/.fedavg-check-XXXXXX", path);
    const int file = mkstemp(name);
    if (file >= 0 &&
        fcntl(file, F_SETLK, &(struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET}) == 0)
        note(report, "locks", OK, "they work on this machine");
    else
        note(report, "locks", WARNING, "%s; the common log may lose lines", strerror(errno));
    if (file >= 0 && (close(file) != 0) + (unlink(name) != 0) > 0)
        note(report, "clean-up", FAULT, "%s: %s", name, strerror(errno));
}

/* The one folder that this may make is removed again, lest it keep our umask. */
static void try_files(json_t *report, const char *path)
{
    static const char *const folders[] = {TEMPORARY_FOLDER, STATE_FOLDER, HEARTBEAT_FOLDER,
                                          RECORDS_FOLDER, STEPS_FOLDER};
    char places[COUNT_OF(folders)][PATH_MAX + 32];
    bool existed[COUNT_OF(folders)];
    for (size_t i = 0; i < COUNT_OF(folders); i++) {
        snprintf(places[i], sizeof places[i], "%s/%s", path, folders[i]);
        existed[i] = access(places[i], F_OK) == 0;
    }
    struct error err;
    struct storage *storage = storage_open(path, false, &err);
    bool works = storage && storage->type->probe(storage, &err) && check_access(storage, &err) &&
                 exercise(storage, "", &err);
    for (size_t i = 1; works && i < COUNT_OF(folders); i++)
        works = !existed[i] || exercise(storage, folders[i], &err);
    if (works) {
        note(report, "writing", OK, "files were published, replaced, listed and read");
        note(report, "hard links", storage->lacks_put_if_absent ? WARNING : OK, "%s",
             storage->lacks_put_if_absent
                 ? "there are none; min_workers and async_buffer will be refused"
                 : "they work");
        try_locks(report, path);
    } else {
        note(report, "writing", FAULT, "%s%s", err.message,
             err.code == EACCES && existed[0]
                 ? "; its owner can share it with chmod -R g+rwX, and umask 007 from then on"
                 : "");
    }
    storage_close(storage);
    if (!existed[0])
        (void)rmdir(places[0]);
}

/* Where a worker would make the directory, we make one for the trial. */
static void try_new_folder(json_t *report, const char *parent)
{
    char path[PATH_MAX + 32];
    snprintf(path, sizeof path, "%s/.fedavg-check-XXXXXX", parent);
    if (!mkdtemp(path)) {
        note(report, "writing", FAULT, "%s", strerror(errno));
        return;
    }
    try_files(report, path);
    (void)rmdir(path);
}

static void check_bucket(json_t *report, const char *url)
{
    struct error err;
    struct storage *storage = storage_open(url, true, &err);
    note(report, "bucket", storage ? OK : FAULT, "%s", storage ? "it can be listed" : err.message);
    if (storage && storage->type->probe(storage, &err) && exercise(storage, "", &err))
        note(report, "writing", OK,
             "files were published, replaced, listed and read, and racing creates had one winner");
    else if (storage)
        note(report, "writing", FAULT, "%s", err.message);
    storage_close(storage);
}

static void check_folder(json_t *report, const char *path)
{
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
        check_mount(report, nearest);
        (strcmp(nearest, path) == 0 ? try_files : try_new_folder)(report, nearest);
    }
}

json_t *check_suitability(const char *path, struct error *err)
{
    json_t *report = json_pack("{sb s[]}", "usable", 1, "checks");
    (is_url(path) ? check_bucket : check_folder)(report, path);
    return json_or_fail(report, err);
}
