#include "federation/verified.h"

#include <inttypes.h>
#include <stdio.h>

#include "federation/names.h"

void attach_to_run(struct signer *signer, struct storage *storage)
{
    signer->author_of = author_of_file;
    signer->run_file = RUN_FILE;
    signer_attach(signer, storage);
}

/* The first id for which the run's copy of its roster has another key, or SIZE_MAX. */
static size_t find_other_key(const struct roster *copy, const struct roster *ours)
{
    for (size_t id = 0; id < copy->count; id++)
        if (!roster_has(ours, (int64_t)id, &copy->keys[id]))
            return id;
    return SIZE_MAX;
}

void explain_unsigned_run(struct storage *storage, const struct roster *ours, struct error *err)
{
    struct roster copy;
    struct error ignored;
    if (err->kind != ERROR_DAMAGED)
        return;
    const size_t id =
        roster_read(&copy, storage, ROSTER_FILE, &ignored) ? find_other_key(&copy, ours) : SIZE_MAX;
    roster_release(&copy);
    if (id == SIZE_MAX)
        error_append(err, ". The run was begun with another roster or without one, or someone has "
                          "tampered with it");
    else
        error_append(err,
                     ". The run was begun with another roster: its " ROSTER_FILE
                     " has another key for id %zu",
                     id);
}

bool verify_run(struct signer *signer, struct storage *storage, struct error *err)
{
    attach_to_run(signer, storage);
    json_t *file = file_read_json(storage, RUN_FILE, err);
    const bool is_signed = file != NULL;
    if (!is_signed)
        explain_unsigned_run(storage, &signer->roster, err);
    snprintf(signer->run, sizeof signer->run, "%s", json_text_at(file, "run"));
    json_decref(file);
    return is_signed;
}

bool verify_run_by_copy(struct signer *signer, struct storage *storage,
                        const struct roster *trusted, struct error *err)
{
    if (!roster_read(&signer->roster, storage, ROSTER_FILE, err))
        return fail_within(err, "the run in %s has no usable roster", storage->path);
    const size_t id = trusted ? find_other_key(&signer->roster, trusted) : SIZE_MAX;
    if (id != SIZE_MAX)
        return fail(err, "the run in %s has a key for id %zu that the roster has not",
                    storage->path, id);
    return verify_run(signer, storage, err);
}

bool read_config_roster(struct roster *roster, const char *path, int64_t workers, struct error *err)
{
    if (roster_read(roster, user_paths(), path, err) &&
        (roster->count == (size_t)workers ||
         fail(err, "%s has keys for %zu ids, but num_partitions is %" PRId64, path, roster->count,
              workers)))
        return true;
    err->kind = ERROR_USAGE;
    return fail_within(err, "roster");
}
