/* Shamir's secret sharing, in the field of ristretto255's scalars. Members count from 0. */
#pragma once

#include "privacy/secret.h"

struct scalar {
    uint8_t bytes[crypto_core_ristretto255_SCALARBYTES];
};

/* A seed stands for a whole polynomial. This is its value at 0. */
struct scalar shamir_secret(const struct secret *seed);

/* Any `threshold` of these give the secret, and fewer tell nothing of it. */
struct scalar shamir_share(const struct secret *seed, size_t threshold, size_t member);

/* The secret is the sum of these members' shares, each times its weight. */
void shamir_weights(const size_t *members, size_t count, struct scalar *weights);
struct scalar shamir_combine(const struct scalar *shares, const struct scalar *weights,
                             size_t count);
