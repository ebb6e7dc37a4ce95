#include "privacy/keyring.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "privacy/cipher.h"
#include "privacy/private_dir.h"

#define KEY_VARIABLE "FEDAVG_PRIVATE_DIR"

enum { MAX_FOLDERS = 16 };

/* The latest ones. A folder's key is read only when a run needs one. */
static char folders[MAX_FOLDERS][PATH_MAX];
static size_t added;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static struct envelope_place place_in(struct storage *storage)
{
    return (struct envelope_place){storage, RUN_KEY_FILE, "the key of a run"};
}

bool run_key_read(struct envelope *envelope, struct storage *storage, struct error *err)
{
    return envelope_read(envelope, place_in(storage), err) || fail_within(err, "%s", storage->path);
}

bool fail_not_member(const char *path, const struct roster *theirs, struct error *err)
{
    return fail(
        err,
        "this site is not in the roster of the run in %s, which has %zu ids. A run keeps its "
        "members; new ones can take part in a branch, or in a later run",
        path, theirs->count);
}

/* Anyone can seal a key to the roster, so it must come from a member. */
static bool check_members(const struct envelope *envelope, const char *path,
                          const struct roster *roster, const struct key_pair *keys,
                          struct error *err)
{
    if (roster_find(&envelope->roster, &keys->public) < 0)
        return fail_not_member(path, &envelope->roster, err);
    if (!rosters_agree(&envelope->roster, roster))
        return fail(err, "the run in %s was begun with another roster, of %zu ids", path,
                    envelope->roster.count);
    return roster_find(roster, &envelope->author) >= 0 ||
           fail(err, "%s/" RUN_KEY_FILE " is not a member's: someone has tampered with it", path);
}

static bool make_key(struct storage *storage, const struct roster *roster,
                     const struct key_pair *keys, struct error *err)
{
    json_t *nothing = json_or_fail(json_object(), err);
    const bool made =
        nothing && storage->type->probe(storage, err) &&
        (!storage->lacks_put_if_absent ||
         fail_usage(err, "%s has no hard links, which encrypt needs to agree on a key",
                    storage->path)) &&
        envelope_publish(place_in(storage), nothing, roster, keys, PUT_IF_ABSENT, err);
    json_decref(nothing);
    return made;
}

bool run_key_agree(struct storage *storage, const struct roster *roster,
                   const struct key_pair *keys, struct error *err)
{
    struct envelope envelope = {0};
    const bool agreed =
        (file_exists(storage, RUN_KEY_FILE) || make_key(storage, roster, keys, err)) &&
        run_key_read(&envelope, storage, err) &&
        check_members(&envelope, storage->path, roster, keys, err) &&
        envelope_open(&envelope, keys, err) && cipher_attach(storage, &envelope.key, err);
    envelope_release(&envelope);
    return agreed;
}

void keyring_add(const char *private_dir)
{
    pthread_mutex_lock(&mutex);
    for (size_t i = 0; private_dir && i < MAX_FOLDERS; i++)
        private_dir = strcmp(folders[i], private_dir) == 0 ? NULL : private_dir;
    if (private_dir)
        snprintf(folders[added++ % MAX_FOLDERS], PATH_MAX, "%s", private_dir);
    pthread_mutex_unlock(&mutex);
}

bool keyring_read_keys(struct key_pair *keys, const char *private_dir, struct error *err)
{
    struct private_dir dir = {0};
    private_folder_at(&dir.root, private_dir, user_paths());
    const bool read = file_exists(&dir.root.storage, KEY_FILE) &&
                      private_dir_open(&dir, private_dir, user_paths(), true, err);
    if (read)
        *keys = signing_keys_of(&dir.key);
    private_dir_close(&dir);
    return read;
}

static bool try_key(struct envelope *envelope, const char *folder, const char *path,
                    struct error *err)
{
    struct key_pair keys;
    if (!*folder || !keyring_read_keys(&keys, folder, err))
        return false;
    return roster_find(&envelope->roster, &keys.public) >= 0
               ? envelope_open(envelope, &keys, err)
               : fail_not_member(path, &envelope->roster, err);
}

static bool find_key(struct envelope *envelope, const char *path, struct error *err)
{
    bool opened = false;
    keyring_add(getenv(KEY_VARIABLE));
    error_set(err, ERROR_FAILED, 0,
              "%s is encrypted; name a member's private_dir with --private-dir or " KEY_VARIABLE,
              path);
    pthread_mutex_lock(&mutex);
    for (size_t i = 0; !opened && i < MAX_FOLDERS; i++)
        opened = try_key(envelope, folders[i], path, err);
    pthread_mutex_unlock(&mutex);
    err->code = ENOKEY;
    return opened;
}

struct storage *keyring_open_storage(const char *path, struct error *err)
{
    struct storage *storage = storage_open(path, false, err);
    if (!storage || !file_exists(storage, RUN_KEY_FILE))
        return storage;
    struct envelope envelope;
    const bool opened = run_key_read(&envelope, storage, err) && find_key(&envelope, path, err) &&
                        cipher_attach(storage, &envelope.key, err);
    envelope_release(&envelope);
    if (!opened)
        storage_close(storage);
    return opened ? storage : NULL;
}

bool keyring_open_input(struct input *input, struct storage *storage, const char *name,
                        struct error *err)
{
    if (!input_open(input, storage, name, err))
        return false;
    if (storage != user_paths() || !is_encrypted(input))
        return true;
    input_close(input);
    const int length = (int)(base_name(name) - name);
    char *folder = format_text(err, "%.*s", length > 1 ? length - 1 : 1, length > 0 ? name : ".");
    struct storage *run = folder ? keyring_open_storage(folder, err) : NULL;
    free(folder);
    input->owns_storage =
        run &&
        (run->cipher || fail(err,
                             "%s is encrypted, and can be read only beside its run's " RUN_KEY_FILE
                             "; fedavg_convert makes a plain copy there",
                             name)) &&
        input_open(input, run, base_name(name), err);
    if (!input->owns_storage)
        storage_close(run);
    return input->owns_storage;
}
