#include "storage/bucket/keys.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"

/* One that was pasted often brings a space or a carriage return with it. */
static bool take(char *field, size_t size, const char *what, const char *text, struct error *err)
{
    if (snprintf(field, size, "%.*s", SPAN(trimmed(span_of(text)))) >= (int)size)
        return fail_usage(err, "the %s is longer than the limit of %zu bytes", what, size - 1);
    for (; *field; field++)
        if (iscntrl((unsigned char)*field))
            return fail_usage(err, "the %s holds a control character", what);
    return true;
}

bool keys_set(struct keys *keys, const char *id, const char *secret, const char *token,
              struct error *err)
{
    struct keys taken = {0};
    if (!take(taken.id, sizeof taken.id, "access key id", id, err) ||
        !take(taken.secret, sizeof taken.secret, "secret access key", secret, err) ||
        !take(taken.token, sizeof taken.token, "session token", token, err))
        return false;
    if (!*taken.id || !*taken.secret)
        return fail_usage(err, "there is no %s", *taken.id ? "secret access key" : "access key id");
    *keys = taken;
    return true;
}

bool keys_equal(const struct keys *first, const struct keys *second)
{
    return strcmp(first->id, second->id) == 0 && strcmp(first->secret, second->secret) == 0 &&
           strcmp(first->token, second->token) == 0;
}
