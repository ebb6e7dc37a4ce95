/* Making the records of the chosen examples. */
#include <stdlib.h>
#include <string.h>

#include "data/images.h"
#include "data/reread.h"

/* The share of the spare memory that a set may take. The rest is for models and for neighbours. */
enum { MEMORY_DIVISOR = 3 };

struct loader {
    const struct dataset_index *dataset;
    struct images *images;
    uint32_t loaded;
    uint8_t *record;     /* On its way to the cache. */
    struct shape *sizes; /* For segmentation: of each input, which its mask must have too. */
};

bool dataset_form(const struct dataset_index *dataset, struct shape wanted,
                  struct example_form *form, struct error *err)
{
    const enum task task = dataset->options.is_unlabelled ? TASK_MULTICLASS : dataset->options.task;
    *form = (struct example_form){wanted, dataset->floats, task,
                                  has_targets(task) ? json_array_size(dataset->classes) : 0};
    if (dataset->floats && !shapes_match(dataset->shape, wanted))
        return fail_usage(err,
                          "the examples in %s have the shape %s, but the model takes %s (by "
                          "model_path, or channels and image_size), and only pictures are resized",
                          dataset->path, shape_name(dataset->shape).text, shape_name(wanted).text);
    return dataset->floats || task != TASK_SEGMENTATION || is_picture_shape(wanted) ||
           fail_usage(err, "pictures with masks need 1 or 3 channels, and not %zu",
                      wanted.channels);
}

static uint8_t *record_at(const struct loader *self, size_t place)
{
    const struct images *images = self->images;
    return images->cache ? self->record : images->pixels + place * example_bytes(images->form);
}

static bool store(const struct loader *self, size_t place, size_t start, size_t end,
                  struct error *err)
{
    const struct images *images = self->images;
    return !images->cache || image_cache_write(images->cache, images->slots[place], start,
                                               self->record + start, end - start, err);
}

static void take_numbers(const struct raster *from, float *to, size_t count)
{
    if (from->type == SAMPLE_F32)
        memcpy(to, from->origin, count * sizeof *to);
    for (size_t i = 0; from->type != SAMPLE_F32 && i < count; i++)
        to[i] = (float)sample_value(from->origin + i * sample_bytes(from->type), from->type);
}

static bool take_input(void *context, const struct contents *contents, size_t index, size_t place,
                       struct error *err)
{
    struct loader *self = context;
    const struct example_form form = self->images->form;
    const struct raster raster = contents_raster(contents, index);
    if (!shape_equal(contents->shape, self->dataset->shape))
        return fail_damaged(err, "its examples have another shape");
    if (self->images->cache)
        self->images->slots[place] = self->loaded++;
    if (self->sizes)
        self->sizes[place] =
            form.floats ? form.shape : (struct shape){1, raster.height, raster.width};
    if (form.floats)
        take_numbers(&raster, (void *)record_at(self, place), shape_elements(form.shape));
    return (form.floats || raster_fit(&raster, &self->dataset->options.preparation,
                                      record_at(self, place), form.shape, err)) &&
           store(self, place, 0, input_bytes(form), err);
}

static bool take_mask(void *context, const struct contents *contents, size_t index, size_t place,
                      struct error *err)
{
    const struct loader *self = context;
    const struct example_form form = self->images->form;
    const struct raster mask = contents_mask(contents, index);
    const struct shape size = self->sizes[place];
    if (mask.height != size.height || mask.width != size.width)
        return fail_usage(
            err, "a mask is %zu high and %zu wide, but its input %zu and %zu%s", mask.height,
            mask.width, size.height, size.width,
            form.floats ? "; an array's first axis after the examples' is for channels" : "");
    mask_fit(&mask, self->dataset->options.preparation.fit, self->dataset->masks.classes,
             record_at(self, place) + input_bytes(form), form.shape);
    return store(self, place, input_bytes(form), example_bytes(form), err);
}

/* The whole set decides, and not only our share: the other shares may be loaded on this machine. */
static bool make_room(struct loader *self, size_t count, struct example_form form,
                      struct error *err)
{
    struct images *images = self->images;
    size_t all = 0;
    for (enum split split = 0; split < SPLIT_COUNT; split++)
        all += self->dataset->counts[split];
    const size_t spare = memory_spare(), size = example_bytes(form);
    if (count == 0 || size_product(all, size) <= spare / MEMORY_DIVISOR)
        return images_reserve(images, count, form, err);
    *images = (struct images){count, form, .cache = image_cache_open(count, size, err)};
    if (images->cache)
        return (images->labels = allocate(count, sizeof *images->labels, err)) &&
               (images->targets = allocate(count, form.targets * sizeof(float), err)) &&
               (images->slots = allocate(count, sizeof *images->slots, err)) &&
               (self->record = allocate(1, size, err));
    if (size_product(count, size) < spare)
        return images_reserve(images, count, form, err);
    error_append(err, "; set TMPDIR to a folder on a local disk with room for them");
    return fail_within(err, "%zu examples of %zux%zu do not fit in memory", count, form.shape.width,
                       form.shape.height);
}

static void take_labels(const struct loader *self, const struct selection *part,
                        const struct selection *end)
{
    const struct dataset_index *dataset = self->dataset;
    const size_t width = self->images->form.targets;
    for (size_t place = 0; part < end; part++) {
        for (size_t i = 0; i < part->count; i++, place++) {
            const size_t index = selected(*part, i);
            self->images->labels[place] = dataset->labels[part->split][index];
            if (self->images->people)
                self->images->people[place] = dataset->identities[part->split][index];
            if (width > 0)
                memcpy(self->images->targets + place * width,
                       targets_of(dataset, part->split, index), width * sizeof(float));
        }
    }
}

bool images_load(struct images *images, const struct dataset_index *dataset,
                 const struct selection *selections, size_t selection_count, struct shape shape,
                 struct error *err)
{
    struct loader self = {dataset, images};
    struct example_form form;
    size_t count = 0;
    for (size_t i = 0; i < selection_count; i++)
        count += selections[i].count;
    *images = (struct images){0};
    const bool loaded =
        dataset_form(dataset, shape, &form, err) && make_room(&self, count, form, err) &&
        (!has_people(dataset) || (images->people = allocate(count, sizeof *images->people, err))) &&
        (form.task != TASK_SEGMENTATION ||
         (self.sizes = allocate(count, sizeof *self.sizes, err))) &&
        dataset_reread(dataset, selections, selection_count, PART_INPUT, take_input, &self, err) &&
        (!self.sizes ||
         dataset_reread(dataset, selections, selection_count, PART_MASK, take_mask, &self, err));
    if (loaded)
        take_labels(&self, selections, selections + selection_count);
    free(self.record);
    free(self.sizes);
    return loaded;
}
