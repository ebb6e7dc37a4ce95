#include "privacy/private_dir.h"

#include <fcntl.h>
#include <inttypes.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"

/* So that it cannot be taken for the public key. */
#define KEY_PREFIX "fedavg-secret-key-3:"
#define FORMAT_2_KEY_PREFIX "fedavg-secret-key:"

#define LOCK_FILE "lock"

enum { RUN_NAME_BYTES = 8, MAX_KEY_FILE_BYTES = 256 };

char *private_dir_default(struct error *err)
{
    const char *state = getenv("XDG_STATE_HOME"), *home = getenv("HOME");
    if (state && *state == '/')
        return format_text(err, "%s/fedavg", state);
    const struct passwd *user = home && *home ? NULL : getpwuid(getuid());
    home = user ? user->pw_dir : home;
    if (home && *home)
        return format_text(err, "%s/.local/state/fedavg", home);
    error_set(err, ERROR_USAGE, 0, "this user has no home folder, so set private_dir");
    return NULL;
}

/* Nobody waits on such a folder, so only a simulation looks at its connection. */
void private_folder_at(struct private_folder *folder, const char *path,
                       const struct storage *beside)
{
    snprintf(folder->path, sizeof folder->path, "%s", path);
    folder->storage = (struct storage){&folder_storage,    beside->system, folder->path,
                                       beside->connection, beside->owner,  .is_secret = true};
}

/* The name comes from the shared directory, and must not lead anywhere else. */
bool private_folder_of_run(struct private_folder *folder, const struct private_folder *root,
                           const char *run, struct error *err)
{
    private_folder_at(folder, root->path, &root->storage);
    append_text(folder->path, sizeof folder->path, "/runs/%s", run);
    return hex_parse(run, (uint8_t[RUN_NAME_BYTES]){0}, RUN_NAME_BYTES) ||
           fail(err, "'%.40s' is no name of a run", run);
}

bool private_folder_find(struct private_folder *folder, const char *private_dir, const char *run,
                         const struct storage *beside)
{
    struct private_folder root;
    struct error ignored;
    private_folder_at(&root, private_dir, beside);
    return private_folder_of_run(folder, &root, run, &ignored) &&
           folder_refresh(&folder->storage, "", &ignored);
}

bool private_folder_make(struct private_folder *folder, struct error *err)
{
    struct storage paths = folder->storage;
    paths.path = "";
    paths.is_private = true;
    if (folder_refresh(&folder->storage, "", err))
        return true;
    bool made = false;
    for (const char *end = folder->path; *end && end[strspn(end, "/")];) {
        char part[PATH_MAX];
        end = strchrnul(end + strspn(end, "/"), '/');
        snprintf(part, sizeof part, "%.*s", (int)(end - folder->path), folder->path);
        made = paths.type->make_folder(&paths, part, err);
        *(char *)base_name(part) = '\0';
        made = made && paths.type->sync(&paths, part, err);
    }
    return made;
}

static bool begin_ledger(struct storage *storage, struct error *err)
{
    return storage->type->make_folder(storage, LEDGER_FOLDER, err) &&
           storage->type->sync(storage, "", err) &&
           file_publish(storage, LEDGER_SIGN, "", 0, PUT_REPLACE, err);
}

/* The ledger comes first, so a key without one has lost it. */
static bool make_key(struct storage *storage, struct error *err)
{
    const struct name line = name_of(KEY_PREFIX "%s\n", hex_of(secret_draw().bytes).text);
    return storage->type->probe(storage, err) && begin_ledger(storage, err) &&
           file_publish(storage, KEY_FILE, line.text, strlen(line.text), PUT_IF_ABSENT, err);
}

/* Format 2 began the ledger, and the lock, on first use. Making a key left tmp/ behind. */
static bool migrate_unused_key(struct storage *storage, struct error *err)
{
    struct error ignored;
    return file_exists(storage, LOCK_FILE) ||
           !folder_refresh(storage, TEMPORARY_FOLDER, &ignored) || begin_ledger(storage, err);
}

static bool parse_key(struct private_dir *self, const char *line, const char *prefix)
{
    return starts_with(line, prefix) &&
           hex_parse(line + strlen(prefix), self->key.bytes, KEY_BYTES);
}

static bool read_key(struct private_dir *self, struct error *err)
{
    struct bytes text = {0};
    bool read = file_read(&self->root.storage, KEY_FILE, MAX_KEY_FILE_BYTES, &text, err);
    if (read) {
        const struct name line =
            name_of("%.*s", SPAN(trimmed((struct span){(char *)text.data, text.size})));
        read = parse_key(self, line.text, FORMAT_2_KEY_PREFIX)
                   ? migrate_unused_key(&self->root.storage, err)
                   : parse_key(self, line.text, KEY_PREFIX) ||
                         fail(err, "%s/" KEY_FILE " is not as fedavg_privacy keygen wrote it",
                              self->root.path);
        sodium_memzero(text.data, text.size);
    }
    free(text.data);
    return read;
}

/* A copy, or an unpacked backup, may have opened it to others. */
static bool hide_key(const struct private_dir *self, struct error *err)
{
    char path[PATH_MAX + sizeof KEY_FILE];
    struct stat status;
    snprintf(path, sizeof path, "%s/" KEY_FILE, self->root.path);
    return stat(path, &status) != 0 || !(status.st_mode & 077) ||
           chmod(path, status.st_mode & 0700) == 0 ||
           fail_system(err, errno, "other users can read %s, and that cannot be changed", path);
}

bool private_dir_open(struct private_dir *self, const char *path, const struct storage *beside,
                      bool needs_key, struct error *err)
{
    struct storage *storage = &self->root.storage;
    *self = (struct private_dir){0};
    private_folder_at(&self->root, path, beside);
    return (crypto_start(err) && private_folder_make(&self->root, err) &&
            (!needs_key || ((file_exists(storage, KEY_FILE) || make_key(storage, err)) &&
                            read_key(self, err) && hide_key(self, err)))) ||
           fail_within(err, "private_dir");
}

static bool set_lock(int file, short type, int64_t start, int64_t length)
{
    return fcntl(file, F_OFD_SETLK,
                 &(struct flock){.l_type = type, .l_start = start, .l_len = length}) == 0;
}

static bool is_unlocked(int file, int64_t start, int64_t length)
{
    struct flock other = {.l_type = F_WRLCK, .l_start = start, .l_len = length};
    return fcntl(file, F_OFD_GETLK, &other) == 0 && other.l_type == F_UNLCK;
}

/* Each id has a byte of one file, and beyond those each run has one that its workers share. */
bool private_dir_lock(struct private_dir *self, const char *run, int64_t first_id, int64_t last_id,
                      struct error *err)
{
    const int64_t runs = INT32_MAX,
                  ours = runs + 1 + (int64_t)(strtoull(run, NULL, 16) % (1ULL << 61));
    const char *folder = self->root.path;
    char path[PATH_MAX + 8];
    if (self->root.storage.system != &real_system) /* A simulated process has no rivals. */
        return true;
    snprintf(path, sizeof path, "%s/" LOCK_FILE, folder);
    self->lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    self->is_locked = self->lock >= 0;
    if (!self->is_locked || !set_lock(self->lock, F_WRLCK, first_id, last_id - first_id + 1) ||
        !set_lock(self->lock, F_RDLCK, ours, 1))
        return errno == EAGAIN
                   ? fail_usage(err,
                                "worker %" PRId64 " is already running with the private_dir %s",
                                first_id, folder)
                   : fail_system(err, errno, "cannot lock %s", path);
    return (is_unlocked(self->lock, runs, ours - runs) && is_unlocked(self->lock, ours + 1, 0)) ||
           fail_usage(err,
                      "another run is using the private_dir %s, whose ledger serves one at a time",
                      folder);
}

void private_dir_close(struct private_dir *self)
{
    if (self->is_locked) { /* A forked child may still have the file open. */
        set_lock(self->lock, F_UNLCK, 0, 0);
        close(self->lock);
    }
    self->is_locked = false;
    sodium_memzero(&self->key, sizeof self->key);
}
