/* One member's cryptography in secure aggregation (Bonawitz et al., 2017), without I/O. */
#pragma once

#include "privacy/shamir.h"

/* A member has two secrets, and never may both be revealed. The first gives its self mask, and the
 * second the key from which its masks with the others follow. */
enum mask_kind { SELF_MASK, PAIR_MASKS, MASK_KINDS };

/* What it announces. */
struct mask_keys {
    uint8_t for_shares[KEY_BYTES];
    uint8_t of[MASK_KINDS][KEY_BYTES]; /* A commitment to the first secret, and a public key. */
};

/* All of these follow from one seed, which serves one attempt at one update. */
struct mask_keys mask_keys_of(const struct secret *seed);
struct scalar mask_secret_of(const struct secret *seed, enum mask_kind kind);

bool mask_secret_fits(struct scalar secret, enum mask_kind kind, const struct mask_keys *keys);

struct shares {
    struct scalar of[MASK_KINDS];
};

struct sealed_shares {
    uint8_t bytes[crypto_box_MACBYTES + sizeof(struct shares)];
};

/* Between two members, by their places. These fail on a key that is none, or on a forgery. */
struct channel {
    const struct secret *seed; /* Ours. */
    const struct mask_keys *theirs;
    size_t from, to;
};

bool shares_seal(struct channel channel, size_t threshold, struct sealed_shares *sealed);
bool shares_open(struct channel channel, const struct sealed_shares *sealed, struct shares *shares);

/* The seed's stream. */
struct mask {
    struct secret seed;
    bool is_subtracted;
};

/* `basis` names the round, its parent, and the members with their keys. The mask of a pair is the
 * same from either side, and the one with the higher place subtracts it. */
struct mask self_mask(struct scalar secret, const char *basis);
bool pair_mask(struct scalar secret, const struct mask_keys *theirs, bool is_higher,
               const char *basis, struct mask *mask);
