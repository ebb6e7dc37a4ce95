#include "privacy/masks.h"

#include <string.h>

#include "base/memory.h"

static struct secret polynomial_of(const struct secret *seed, enum mask_kind kind)
{
    return secret_numbered(seed, "polynomial", kind);
}

struct scalar mask_secret_of(const struct secret *seed, enum mask_kind kind)
{
    const struct secret polynomial = polynomial_of(seed, kind);
    return shamir_secret(&polynomial);
}

static struct secret derive(struct scalar secret, const char *purpose, const char *context)
{
    struct secret key;
    memcpy(key.bytes, secret.bytes, KEY_BYTES);
    return secret_for(&key, purpose, context);
}

static void announce(uint8_t *to, struct scalar secret, enum mask_kind kind)
{
    if (kind == SELF_MASK)
        memcpy(to, derive(secret, "commitment", "").bytes, KEY_BYTES);
    else
        crypto_scalarmult_base(to, derive(secret, "pair key", "").bytes);
}

struct mask_keys mask_keys_of(const struct secret *seed)
{
    struct mask_keys keys;
    crypto_scalarmult_base(keys.for_shares, secret_for(seed, "share key", "").bytes);
    for (enum mask_kind kind = SELF_MASK; kind < MASK_KINDS; kind++)
        announce(keys.of[kind], mask_secret_of(seed, kind), kind);
    return keys;
}

bool mask_secret_fits(struct scalar secret, enum mask_kind kind, const struct mask_keys *keys)
{
    uint8_t announced[KEY_BYTES];
    announce(announced, secret, kind);
    return memcmp(announced, keys->of[kind], KEY_BYTES) == 0;
}

struct nonce {
    uint8_t bytes[crypto_box_NONCEBYTES];
};

/* A pair of keys carries one message each way. */
static struct nonce nonce_of(struct channel channel)
{
    struct nonce nonce = {0};
    write_little_endian(nonce.bytes, 8, channel.from);
    write_little_endian(nonce.bytes + 8, 8, channel.to);
    return nonce;
}

bool shares_seal(struct channel channel, size_t threshold, struct sealed_shares *sealed)
{
    struct shares shares;
    for (enum mask_kind kind = SELF_MASK; kind < MASK_KINDS; kind++) {
        const struct secret polynomial = polynomial_of(channel.seed, kind);
        shares.of[kind] = shamir_share(&polynomial, threshold, channel.to);
    }
    return crypto_box_easy(sealed->bytes, (const uint8_t *)&shares, sizeof shares,
                           nonce_of(channel).bytes, channel.theirs->for_shares,
                           secret_for(channel.seed, "share key", "").bytes) == 0;
}

bool shares_open(struct channel channel, const struct sealed_shares *sealed, struct shares *shares)
{
    return crypto_box_open_easy((uint8_t *)shares, sealed->bytes, sizeof sealed->bytes,
                                nonce_of(channel).bytes, channel.theirs->for_shares,
                                secret_for(channel.seed, "share key", "").bytes) == 0;
}

struct mask self_mask(struct scalar secret, const char *basis)
{
    return (struct mask){derive(secret, "self mask", basis)};
}

bool pair_mask(struct scalar secret, const struct mask_keys *theirs, bool is_higher,
               const char *basis, struct mask *mask)
{
    struct secret common;
    if (crypto_scalarmult(common.bytes, derive(secret, "pair key", "").bytes,
                          theirs->of[PAIR_MASKS]) != 0)
        return false;
    *mask = (struct mask){secret_for(&common, "pair mask", basis), is_higher};
    return true;
}
