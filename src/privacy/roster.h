/* Who may take part in a run: a public key for each id. */
#pragma once

#include <string.h>

#include "base/text.h"
#include "privacy/secret.h"
#include "storage/file.h"

struct public_key {
    uint8_t bytes[crypto_sign_PUBLICKEYBYTES];
};

struct key_pair {
    struct public_key public;
    uint8_t secret[crypto_sign_SECRETKEYBYTES];
};

struct key_pair signing_keys_of(const struct secret *site_key);

enum { MAX_SITE_NAME = 40 };

struct site_name {
    char text[MAX_SITE_NAME + 1];
};

bool check_site_name(const char *name, struct error *err);

/* "2 (north)", or "2" if the name is NULL or empty. */
struct name site_label(int64_t id, const char *name);

struct roster {
    size_t count;
    struct public_key *keys;
    struct site_name *names; /* Each may be "". They are labels, which no signature covers. */
    struct hex hash;         /* Of the keys, however the file spells them. */
};

static inline bool rosters_agree(const struct roster *first, const struct roster *second)
{
    return strcmp(first->hash.text, second->hash.text) == 0;
}

/* Its ids go from 0 without a gap. Release whether it succeeds or not. */
bool roster_read(struct roster *roster, struct storage *storage, const char *name,
                 struct error *err);
bool roster_parse(struct roster *roster, const char *text, struct error *err);
void roster_release(struct roster *roster);

/* Without the names. Release with free(). */
char *roster_text(const struct roster *roster, struct error *err);

bool roster_publish(const struct roster *roster, struct storage *storage, const char *name,
                    struct error *err);

bool roster_has(const struct roster *roster, int64_t id, const struct public_key *key);

/* The first id with that key, or -1. */
int64_t roster_find(const struct roster *roster, const struct public_key *key);
