#include "privacy/secret.h"

#include <inttypes.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"

bool crypto_start(struct error *err)
{
    return sodium_init() >= 0 || fail(err, "libsodium cannot start");
}

struct hex hex_of(const uint8_t bytes[KEY_BYTES])
{
    struct hex hex;
    sodium_bin2hex(hex.text, sizeof hex.text, bytes, KEY_BYTES);
    return hex;
}

bool hex_parse(const char *text, void *bytes, size_t size)
{
    return strlen(text) == 2 * size &&
           sodium_hex2bin(bytes, size, text, 2 * size, NULL, NULL, NULL) == 0;
}

void hash_begin(struct hasher *hasher, const char *purpose)
{
    crypto_generichash_init(&hasher->state, NULL, 0, KEY_BYTES);
    hash_text(hasher, purpose);
}

void hash_bytes(struct hasher *hasher, const void *data, size_t size)
{
    crypto_generichash_update(&hasher->state, data, size);
}

void hash_number(struct hasher *hasher, int64_t number)
{
    uint8_t bytes[sizeof number];
    write_little_endian(bytes, sizeof bytes, (uint64_t)number);
    hash_bytes(hasher, bytes, sizeof bytes);
}

/* With its terminator, so that no two lists of texts run together alike. */
void hash_text(struct hasher *hasher, const char *text)
{
    hash_bytes(hasher, text, strlen(text) + 1);
}

struct hex hash_end(struct hasher *hasher)
{
    uint8_t bytes[KEY_BYTES];
    crypto_generichash_final(&hasher->state, bytes, sizeof bytes);
    return hex_of(bytes);
}

struct secret secret_draw(void)
{
    struct secret drawn;
    randombytes_buf(drawn.bytes, sizeof drawn.bytes);
    return drawn;
}

struct secret secret_for(const struct secret *from, const char *purpose, const char *context)
{
    struct hasher hasher;
    struct secret derived;
    crypto_generichash_init(&hasher.state, from->bytes, KEY_BYTES, KEY_BYTES);
    hash_text(&hasher, purpose);
    hash_text(&hasher, context);
    crypto_generichash_final(&hasher.state, derived.bytes, KEY_BYTES);
    return derived;
}

struct secret secret_numbered(const struct secret *from, const char *purpose, int64_t number)
{
    return secret_for(from, purpose, name_of("%" PRId64, number).text);
}

void secret_stream(const struct secret *secret, uint64_t piece, void *bytes, size_t size)
{
    uint8_t nonce[crypto_stream_chacha20_NONCEBYTES];
    write_little_endian(nonce, sizeof nonce, piece);
    crypto_stream_chacha20(bytes, size, nonce, secret->bytes);
}
