/* Labelled examples: in memory, or in a cache on disk if they are too many for that. */
#pragma once

#include "data/dataset_index.h"
#include "data/image_cache.h"

/* An example's record is its input, [channel][row][column]. For segmentation a mask follows, with
 * a byte for each position, and then zeros up to a whole float if the input has floats. */
struct example_form {
    struct shape shape;
    bool floats; /* To be taken as they are. Otherwise bytes, which are to be normalized. */
    enum task task;
    size_t targets; /* Floats for each example: for multilabel and regression. */
};

static inline struct example_form picture_form(size_t side)
{
    return (struct example_form){{3, side, side}};
}

static inline size_t input_bytes(struct example_form form)
{
    return size_product(shape_elements(form.shape), form.floats ? sizeof(float) : 1);
}

static inline size_t example_bytes(struct example_form form)
{
    const size_t mask = form.task == TASK_SEGMENTATION ? shape_positions(form.shape) : 0;
    return size_sum(input_bytes(form), form.floats ? round_up(mask, sizeof(float)) : mask);
}

struct images {
    size_t count;
    struct example_form form;
    uint8_t *pixels;  /* The records, unless there is a cache. */
    uint32_t *labels; /* Zeros if the task has no single class. */
    float *targets;   /* [example][form.targets] */
    struct image_cache *cache;
    uint32_t *slots;  /* Where each image is in the cache. */
    uint64_t *people; /* The identity of each one's group, or NULL if there are no groups. */
};

/* Borrows from `all`. */
struct images images_slice(const struct images *all, size_t first, size_t count);

/* In these three, NULL indices stand for the first `count`. The first says that those images are
 * wanted soon. The second makes them ready for the third, until it is called again; then the first
 * `count` follow each other in memory. */
void images_expect(const struct images *images, const uint32_t *indices, size_t count);
bool images_fetch(const struct images *images, const uint32_t *indices, size_t count,
                  struct error *err);
const uint8_t *fetched_pixels(const struct images *images, const uint32_t *indices, size_t place);

static inline const uint8_t *fetched_mask(const struct images *images, const uint32_t *indices,
                                          size_t place)
{
    return fetched_pixels(images, indices, place) + input_bytes(images->form);
}

/* Release whether these succeed or not. */
bool images_reserve(struct images *images, size_t count, struct example_form form,
                    struct error *err);

/* How the set's examples are read for a model with that input. Fails if they do not fit it. */
bool dataset_form(const struct dataset_index *dataset, struct shape wanted,
                  struct example_form *form, struct error *err);

/* Loads the selections one after the other, in one pass over the files and one over the masks. */
bool images_load(struct images *images, const struct dataset_index *dataset,
                 const struct selection *selections, size_t selection_count, struct shape shape,
                 struct error *err);

/* Classes that differ in their stripes and colour, under noise: for trying things without data.
 * Targets are 1 for the class and 0 for the others, and masks show its bright stripes. */
bool images_generate(struct images *images, size_t count, size_t classes, struct example_form form,
                     uint64_t seed, enum split split, struct error *err);

void images_release(struct images *images);
