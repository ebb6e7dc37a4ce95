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

void explain_unsigned_run(struct error *err)
{
    if (err->kind == ERROR_DAMAGED)
        error_append(err, ". The run was begun with another roster or without one, or someone has "
                          "tampered with it");
}

bool verify_run(struct signer *signer, struct storage *storage, struct error *err)
{
    attach_to_run(signer, storage);
    json_t *file = file_read_json(storage, RUN_FILE, err);
    const bool is_signed = file != NULL;
    if (!is_signed)
        explain_unsigned_run(err);
    snprintf(signer->run, sizeof signer->run, "%s", json_text_at(file, "run"));
    json_decref(file);
    return is_signed;
}

bool verify_run_by_copy(struct signer *signer, struct storage *storage,
                        const struct roster *trusted, struct error *err)
{
    if (!roster_read(&signer->roster, storage, ROSTER_FILE, err))
        return fail_within(err, "the run in %s has no usable roster", storage->path);
    for (size_t id = 0; trusted && id < signer->roster.count; id++)
        if (!roster_has(trusted, (int64_t)id, &signer->roster.keys[id]))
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
