#include "base/random.h"

#include <math.h>

#include "base/size.h"

struct random random_stream(uint64_t seed, uint64_t worker, uint64_t moment, enum purpose purpose)
{
    const uint64_t parts[] = {worker, moment, purpose};
    struct random random = {seed};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        random.state = random_bits(&random) ^ parts[i];
    return (struct random){random_bits(&random)};
}

size_t random_below(struct random *random, size_t limit)
{
    return random_bits(random) % limit; /* Biased by limit / 2^64, far below notice. */
}

double random_uniform(struct random *random)
{
    return ((double)(random_bits(random) >> 12) + 0.5) * 0x1p-52;
}

double random_normal(struct random *random)
{
    double radius = sqrt(-2 * log(random_uniform(random)));
    return radius * cos(2 * M_PI * random_uniform(random));
}

/* Marsaglia and Tsang (2000) for shape + 1, then scaled down to `shape`. */
double random_log_gamma(struct random *random, double shape)
{
    double centre = shape + 2.0 / 3;
    for (;;) {
        double normal = random_normal(random);
        double cube = pow(1 + normal / sqrt(9 * centre), 3);
        if (cube > 0 &&
            log(random_uniform(random)) < normal * normal / 2 + centre * (1 - cube + log(cube)))
            return log(centre * cube) + log(random_uniform(random)) / shape;
    }
}

void random_permutation(struct random *random, uint32_t *items, size_t count)
{
    for (size_t i = 0; i < count; i++)
        items[i] = (uint32_t)i;
    for (size_t left = count; left > 1; left--) {
        size_t pick = random_below(random, left);
        uint32_t item = items[pick];
        items[pick] = items[left - 1];
        items[left - 1] = item;
    }
}
