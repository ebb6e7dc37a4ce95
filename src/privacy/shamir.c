#include "privacy/shamir.h"

#include "base/memory.h"

static struct scalar scalar_of(size_t number)
{
    struct scalar scalar = {0};
    write_little_endian(scalar.bytes, sizeof(uint64_t), number);
    return scalar;
}

static struct scalar sum_of(struct scalar a, struct scalar b)
{
    struct scalar result;
    crypto_core_ristretto255_scalar_add(result.bytes, a.bytes, b.bytes);
    return result;
}

static struct scalar product_of(struct scalar a, struct scalar b)
{
    struct scalar result;
    crypto_core_ristretto255_scalar_mul(result.bytes, a.bytes, b.bytes);
    return result;
}

static struct scalar coefficient(const struct secret *seed, size_t power)
{
    uint8_t wide[crypto_core_ristretto255_NONREDUCEDSCALARBYTES];
    struct scalar scalar;
    secret_stream(seed, power, wide, sizeof wide);
    crypto_core_ristretto255_scalar_reduce(scalar.bytes, wide);
    return scalar;
}

struct scalar shamir_secret(const struct secret *seed)
{
    return coefficient(seed, 0);
}

struct scalar shamir_share(const struct secret *seed, size_t threshold, size_t member)
{
    struct scalar value = {0};
    for (size_t power = threshold; power-- > 0;)
        value = sum_of(product_of(value, scalar_of(member + 1)), coefficient(seed, power));
    return value;
}

/* Lagrange's, at 0. */
void shamir_weights(const size_t *members, size_t count, struct scalar *weights)
{
    for (size_t i = 0; i < count; i++) {
        struct scalar above = scalar_of(1), below = scalar_of(1), gap, inverse;
        for (size_t j = 0; j < count; j++) {
            if (j == i)
                continue;
            crypto_core_ristretto255_scalar_sub(gap.bytes, scalar_of(members[j]).bytes,
                                                scalar_of(members[i]).bytes);
            above = product_of(above, scalar_of(members[j] + 1));
            below = product_of(below, gap);
        }
        crypto_core_ristretto255_scalar_invert(inverse.bytes, below.bytes);
        weights[i] = product_of(above, inverse);
    }
}

struct scalar shamir_combine(const struct scalar *shares, const struct scalar *weights,
                             size_t count)
{
    struct scalar secret = {0};
    for (size_t i = 0; i < count; i++)
        secret = sum_of(secret, product_of(shares[i], weights[i]));
    return secret;
}
