/* Random numbers that only the holder of a secret can foresee. */
#pragma once

#include "privacy/secret.h"

enum { NOISE_WORDS = 512 };

/* Starts as {seed}. */
struct noise {
    struct secret seed;
    uint64_t drawn;
    uint64_t words[NOISE_WORDS];
};

uint64_t noise_bits(struct noise *noise);

/* Adds Gaussian noise to each value. Rounding the sums to single precision afterwards drops the low
 * bits by which a floating-point sampler could be seen through. */
void noise_add(struct noise *noise, double deviation, double *values, size_t count);
void noise_add_floats(struct noise *noise, double deviation, float *values, size_t count);

/* Poisson sampling: lists each index below `count` with the probability `rate`. Returns how many.
 */
size_t noise_sample(struct noise *noise, double rate, uint32_t *indices, size_t count);
