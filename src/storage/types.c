/* The kinds of storage. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/text.h"
#include "storage/storage.h"

/* The first whose prefix fits is taken, so the folder comes last. */
static const struct storage_type *const types[] = {
#if HAVE_BUCKETS
    &bucket_storage,
#endif
    &folder_storage};

/* It must not become a folder on this machine, where the other sites would never look. One that
 * version 1.0 has made is still opened. */
static bool check_is_path(const char *path, struct error *err)
{
    if (!resembles_url(path) || access(path, F_OK) == 0)
        return true;
    if (starts_with(path, BUCKET_PREFIX))
        return fail(err, "%s: this fedavg was built without buckets, which need libcurl and Expat",
                    path);
    if (starts_with(path, "s3:/"))
        return fail_usage(err, "%s lacks a slash of " BUCKET_PREFIX ", which Python's Path drops",
                          path);
    return fail_usage(err,
                      "'%s': a run lives in a folder, or in " BUCKET_PREFIX
                      "BUCKET/PREFIX; AWS_ENDPOINT_URL names a store other than Amazon's",
                      path);
}

struct storage *storage_open(const char *path, bool create, struct error *err)
{
    const struct storage_type *const *type = types;
    while (type < types + COUNT_OF(types) - 1 && !starts_with(path, (*type)->prefix))
        type++;
    if (*type == &folder_storage && !check_is_path(path, err))
        return NULL;
    struct storage *storage = allocate(1, sizeof *storage + strlen(path) + 1, err);
    if (!storage)
        return NULL;
    *storage = (struct storage){*type, &real_system, memcpy(storage + 1, path, strlen(path))};
    if (storage->type->connect(storage, create, err))
        return storage;
    storage_close(storage);
    return NULL;
}

void storage_close(struct storage *storage)
{
    if (storage)
        storage->type->disconnect(storage);
    free(storage);
}

struct storage *user_paths(void)
{
    static struct storage paths = {&folder_storage, &real_system, "", .is_private = true};
    return &paths;
}
