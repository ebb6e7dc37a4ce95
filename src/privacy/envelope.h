/* A small file that one member signs, and that only the members of a roster can open. It holds a
 * new key, and a JSON object under that key. fedavg-protocol(7) has the format. */
#pragma once

#include "base/json.h"
#include "privacy/roster.h"

struct envelope {
    json_t *file;
    struct public_key author;
    struct roster roster; /* Those who can open it. It has no names. */
    struct hex hash;      /* Of all that is signed. */

    /* Once it is open. */
    struct secret key;
    json_t *body;
};

/* The signature holds only for the same `context`, which says what the file is for. */
struct envelope_place {
    struct storage *storage;
    const char *name, *context;
};

bool envelope_publish(struct envelope_place place, const json_t *body, const struct roster *roster,
                      const struct key_pair *author, unsigned flags, struct error *err);

/* Checks that its author has signed it; whom to trust is the caller's matter. A fault is
 * ERROR_DAMAGED. Release whether it succeeds or not. */
bool envelope_read(struct envelope *self, struct envelope_place place, struct error *err);
void envelope_release(struct envelope *self);

/* The keys must be in its roster. */
bool envelope_open(struct envelope *self, const struct key_pair *keys, struct error *err);
