#include "storage/storage.h"

#include <string.h>

#include "base/text.h"

_Thread_local bool storage_in_background;

/* A probe is spared: it may be that of a rival for an id, who must get as far as its refusal. */
bool is_chosen_put(const char *entry, put_filter *chosen, const void *context)
{
    int64_t owner;
    return match_numbers(entry, "#.*", &owner) && !strstr(entry, ".probe.") &&
           chosen(context, owner, strchr(entry, '.') + 1);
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
