#include "storage/storage.h"

#include <string.h>

#include "base/text.h"

_Thread_local bool storage_in_background;

/* Only a worker that starts under the same id, or ends the run, takes a probe's files away. */
enum { PROBE_TRIES = 30 };

bool is_chosen_put(const char *entry, put_filter *chosen, const void *context)
{
    int64_t owner;
    return match_numbers(entry, "#.*", &owner) && chosen(context, owner, strchr(entry, '.') + 1);
}

/* The marker of a probe's upload has the probe's whole name in its own. */
static bool is_probe_of(const void *context, int64_t owner, const char *name)
{
    const int64_t wanted = *(const int64_t *)context;
    return (wanted < 0 || owner == wanted) &&
           (starts_with(name, PROBE_NAME ".") || match_numbers(name, "#." PROBE_NAME ".*", &owner));
}

void cancel_probes(struct storage *storage, int64_t owner)
{
    storage->type->cancel_puts(storage, is_probe_of, &owner);
}

bool probe_afresh(struct storage *storage, bool (*try_once)(struct storage *, struct error *),
                  struct error *err)
{
    cancel_probes(storage, storage->owner);
    for (int tries = 1; !try_once(storage, err); tries++)
        if (!error_is_absence(err) || tries == PROBE_TRIES)
            return false;
    return true;
}

bool is_url(const char *path)
{
    const size_t length =
        strspn(path, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+");
    return length > 0 && starts_with(path + length, "://");
}

bool resembles_url(const char *path)
{
    return strstr(path, "://") || starts_with(path, "s3:/") || starts_with(path, "s3//");
}
