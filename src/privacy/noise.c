#include "privacy/noise.h"

#include <math.h>

#include "base/size.h"

uint64_t noise_bits(struct noise *noise)
{
    if (noise->drawn % NOISE_WORDS == 0)
        secret_stream(&noise->seed, noise->drawn / NOISE_WORDS, noise->words, sizeof noise->words);
    return noise->words[noise->drawn++ % NOISE_WORDS];
}

/* Between -1 and 1, and symmetric. */
static double uniform(struct noise *noise)
{
    return (double)((int64_t)noise_bits(noise) >> 11 | 1) * 0x1p-52;
}

/* Marsaglia's polar method, whose tails reach to 11.9 deviations with these uniforms. */
void noise_add(struct noise *noise, double deviation, double *values, size_t count)
{
    for (size_t at = 0; at < count;) {
        const double x = uniform(noise), y = uniform(noise), square = x * x + y * y;
        if (square >= 1)
            continue;
        const double scale = deviation * sqrt(-2 * log(square) / square);
        values[at++] += x * scale;
        if (at < count)
            values[at++] += y * scale;
    }
}

void noise_add_floats(struct noise *noise, double deviation, float *values, size_t count)
{
    double wide[256];
    for (size_t at = 0; at < count; at += COUNT_OF(wide)) {
        const size_t length = min_size(COUNT_OF(wide), count - at);
        for (size_t i = 0; i < length; i++)
            wide[i] = values[at + i];
        noise_add(noise, deviation, wide, length);
        for (size_t i = 0; i < length; i++)
            values[at + i] = (float)wide[i];
    }
}

size_t noise_sample(struct noise *noise, double rate, uint32_t *indices, size_t count)
{
    const uint64_t below = (uint64_t)(fmin(rate, 1) * 0x1p63);
    size_t drawn = 0;
    for (size_t index = 0; index < count; index++)
        if (noise_bits(noise) >> 1 < below)
            indices[drawn++] = (uint32_t)index;
    return drawn;
}
