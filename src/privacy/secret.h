/* Secrets, hashes, and what is derived from them. Every primitive is libsodium's. */
#pragma once

#include <sodium.h>

#include "base/error.h"

enum { KEY_BYTES = 32 };

struct secret {
    uint8_t bytes[KEY_BYTES];
};

/* Of a hash or a key, as files spell it. */
struct hex {
    char text[2 * KEY_BYTES + 1];
};

/* Before anything else of this folder. */
bool crypto_start(struct error *err);

struct hex hex_of(const uint8_t bytes[KEY_BYTES]);

/* The text must give exactly so many bytes. */
bool hex_parse(const char *text, void *bytes, size_t size);

/* BLAKE2b. Hashes for different purposes have nothing in common. */
struct hasher {
    crypto_generichash_state state;
};

void hash_begin(struct hasher *hasher, const char *purpose);
void hash_bytes(struct hasher *hasher, const void *data, size_t size);
void hash_number(struct hasher *hasher, int64_t number);
void hash_text(struct hasher *hasher, const char *text);
struct hex hash_end(struct hasher *hasher);

/* A new one, from the system. */
struct secret secret_draw(void);

/* A secret for one purpose and one context, which tells nothing of any other. */
struct secret secret_for(const struct secret *from, const char *purpose, const char *context);
struct secret secret_numbered(const struct secret *from, const char *purpose, int64_t number);

/* One piece of the secret's ChaCha20 stream. */
void secret_stream(const struct secret *secret, uint64_t piece, void *bytes, size_t size);
