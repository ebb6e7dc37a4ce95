#include "data/images.h"

#include <math.h>
#include <stdlib.h>

#include "base/random.h"

struct images images_slice(const struct images *all, size_t first, size_t count)
{
    return (struct images){count,
                           all->side,
                           all->cache ? NULL : all->pixels + first * image_bytes(all->side),
                           all->labels + first,
                           all->cache,
                           all->cache ? all->slots + first : NULL};
}

void images_expect(const struct images *images, const uint32_t *indices, size_t count)
{
    for (size_t i = 0; images->cache && i < count; i++)
        image_cache_expect(images->cache, images->slots[indices ? indices[i] : i]);
}

bool images_fetch(const struct images *images, const uint32_t *indices, size_t count,
                  struct error *err)
{
    for (size_t i = 0; images->cache && i < count; i++)
        if (!image_cache_fetch(images->cache, images->slots[indices ? indices[i] : i], i, err))
            return false;
    return true;
}

const uint8_t *fetched_pixels(const struct images *images, const uint32_t *indices, size_t place)
{
    return images->cache
               ? images->cache->fetched.data + place * image_bytes(images->side)
               : images->pixels + (indices ? indices[place] : place) * image_bytes(images->side);
}

bool images_reserve(struct images *images, size_t count, size_t side, struct error *err)
{
    *images = (struct images){count, side};
    return ((images->pixels = allocate(count, image_bytes(side), err)) &&
            (images->labels = allocate(count, sizeof *images->labels, err))) ||
           fail_within(err, "%zu pictures of %zux%zu do not fit", count, side, side);
}

void images_release(struct images *images)
{
    free(images->pixels);
    free(images->labels);
    free(images->slots);
    image_cache_close(images->cache);
    *images = (struct images){0};
}

bool images_generate(struct images *images, size_t count, size_t classes, size_t side,
                     uint64_t seed, enum split split, struct error *err)
{
    if (!images_reserve(images, count, side, err))
        return false;
    uint8_t *next = images->pixels;
    for (size_t i = 0; i < count; i++) {
        struct random random = random_stream(seed, split, i, PURPOSE_GENERATED_DATA);
        images->labels[i] = (uint32_t)(i % classes);
        const double angle = M_PI * images->labels[i] / (double)classes,
                     phase = 2 * M_PI * random_uniform(&random);
        for (int channel = 0; channel < 3; channel++) {
            double tint = 12 * cos(2 * angle + 2 * channel) + 8 * random_normal(&random);
            for (size_t row = 0; row < side; row++) {
                for (size_t column = 0; column < side; column++) {
                    double stripe =
                        sin(phase + (double)column * cos(angle) + (double)row * sin(angle));
                    double value = 128 + tint + 30 * stripe + 160 * (random_uniform(&random) - 0.5);
                    *next++ = (uint8_t)fmin(fmax(value, 0), 255);
                }
            }
        }
    }
    return true;
}
