/* Who may take part in a run: a public key for each id. */
#pragma once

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

struct roster {
    size_t count;
    struct public_key *keys;
    struct hex hash; /* Of the keys, however the file spells them. */
};

/* Its ids go from 0 without a gap. Release whether it succeeds or not. */
bool roster_read(struct roster *roster, struct storage *storage, const char *name,
                 struct error *err);
void roster_release(struct roster *roster);

bool roster_publish(const struct roster *roster, struct storage *storage, const char *name,
                    struct error *err);

bool roster_has(const struct roster *roster, int64_t id, const struct public_key *key);
