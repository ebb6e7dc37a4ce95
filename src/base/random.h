/* Seeded random streams. A stream is named by its use, so none has to be saved for a restart. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* The values are part of every stored run: add to the end only. */
enum purpose {
    PURPOSE_WEIGHTS,
    PURPOSE_VALIDATION,
    PURPOSE_PARTITION,
    PURPOSE_ORDER,
    PURPOSE_STEP,
    PURPOSE_CLIENTS,
    PURPOSE_GROUPS,
    PURPOSE_FACTORS,
    PURPOSE_GENERATED_DATA,
    PURPOSE_RESAMPLING,
};

struct random {
    uint64_t state;
};

/* `moment` is whatever counts time for the purpose: a round, an epoch or a step. */
struct random random_stream(uint64_t seed, uint64_t worker, uint64_t moment, enum purpose purpose);

/* SplitMix64 (Steele, Lea and Flood, 2014). */
static inline uint64_t random_bits(struct random *random)
{
    uint64_t bits = random->state += 0x9e3779b97f4a7c15U;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    return bits ^ bits >> 31;
}

size_t random_below(struct random *random, size_t limit);
double random_uniform(struct random *random); /* In (0, 1). */
double random_normal(struct random *random);

/* The logarithm of a Gamma(shape, 1) draw: small shapes would underflow the draw itself. */
double random_log_gamma(struct random *random, double shape);

/* Fills `items` with 0 to count - 1 in random order. */
void random_permutation(struct random *random, uint32_t *items, size_t count);
