#include "data/images.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"

struct images images_slice(const struct images *all, size_t first, size_t count)
{
    return (struct images){count,
                           all->form,
                           all->cache ? NULL : all->pixels + first * example_bytes(all->form),
                           all->labels + first,
                           all->targets ? all->targets + first * all->form.targets : NULL,
                           all->cache,
                           all->cache ? all->slots + first : NULL,
                           all->people ? all->people + first : NULL};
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
               ? images->cache->fetched.data + place * example_bytes(images->form)
               : images->pixels + (indices ? indices[place] : place) * example_bytes(images->form);
}

bool images_reserve(struct images *images, size_t count, struct example_form form,
                    struct error *err)
{
    *images = (struct images){count, form};
    return ((images->pixels = allocate(count, example_bytes(form), err)) &&
            (images->labels = allocate(count, sizeof *images->labels, err)) &&
            (images->targets = allocate(count, form.targets * sizeof(float), err))) ||
           fail_within(err, "%zu examples of %zux%zu do not fit", count, form.shape.width,
                       form.shape.height);
}

void images_release(struct images *images)
{
    free(images->pixels);
    free(images->labels);
    free(images->targets);
    free(images->slots);
    free(images->people);
    image_cache_close(images->cache);
    *images = (struct images){0};
}

static void generate(uint8_t *record, struct example_form form, uint32_t label, size_t classes,
                     struct random random)
{
    const double angle = M_PI * label / (double)classes, phase = 2 * M_PI * random_uniform(&random);
    const size_t positions = shape_positions(form.shape);
    for (size_t channel = 0, at = 0; channel < form.shape.channels; channel++) {
        const double tint = 12 * cos(2 * angle + 2 * (double)channel) + 8 * random_normal(&random);
        for (size_t i = 0; i < positions; i++, at++) {
            const size_t row = i / form.shape.width, column = i % form.shape.width;
            const double stripe =
                             sin(phase + (double)column * cos(angle) + (double)row * sin(angle)),
                         value = 128 + tint + 30 * stripe + 160 * (random_uniform(&random) - 0.5);
            if (form.floats)
                memcpy(record + at * sizeof(float), &(float){(float)value / 64 - 2}, sizeof(float));
            else
                record[at] = (uint8_t)fmin(fmax(value, 0), 255);
            if (form.task == TASK_SEGMENTATION)
                record[input_bytes(form) + i] = stripe > 0 ? (uint8_t)label : 0;
        }
    }
}

bool images_generate(struct images *images, size_t count, size_t classes, struct example_form form,
                     uint64_t seed, enum split split, struct error *err)
{
    if (!images_reserve(images, count, form, err))
        return false;
    for (size_t i = 0; i < count; i++) {
        const uint32_t label = (uint32_t)(i % classes);
        images->labels[i] = form.task == TASK_MULTICLASS ? label : 0;
        if (label < form.targets)
            images->targets[i * form.targets + label] = 1;
        generate(images->pixels + i * example_bytes(form), form, label, classes,
                 random_stream(seed, split, i, PURPOSE_GENERATED_DATA));
    }
    return true;
}
