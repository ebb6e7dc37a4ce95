/* The kinds of storage. */
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "storage/storage.h"

/* The first whose prefix fits is taken, so the folder comes last. */
static const struct storage_type *const types[] = {&folder_storage};

struct storage *storage_open(const char *path, bool create, struct error *err)
{
    const struct storage_type *const *type = types;
    while (type < types + COUNT_OF(types) - 1 && !starts_with(path, (*type)->prefix))
        type++;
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
