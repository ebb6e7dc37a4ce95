/* Decoding the chosen images, in whatever order their files come. */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "data/format.h"
#include "data/images.h"

/* The share of the spare memory that a set may take. The rest is for models and for neighbours. */
enum { MEMORY_DIVISOR = 3 };

struct loader {
    const struct dataset_index *dataset;
    struct images *images;
    uint32_t *places[SPLIT_COUNT];  /* For each image of a split: 1 + where it goes, or 0. */
    const struct data_file **files; /* Those that are wanted, by the name of their content. */
    size_t file_count, loaded;
    uint8_t *square; /* On its way to the cache. */

    /* The files that share the content being read, and how many of its images have gone by. */
    const struct data_file **first, **end;
    size_t passed;
};

static const char *content_name(const struct data_file *file)
{
    return file->source ? file->source : file->name;
}

static int by_content(const void *first, const void *second)
{
    return strcmp(content_name(*(const struct data_file *const *)first),
                  content_name(*(const struct data_file *const *)second));
}

static bool place_image(struct loader *self, const struct raster *raster, size_t place,
                        struct error *err)
{
    struct images *images = self->images;
    const struct preparation *preparation = &self->dataset->options.preparation;
    self->loaded++;
    if (!images->cache)
        return raster_fit(raster, preparation, images->pixels + place * example_bytes(images->form),
                          images->form.shape, err);
    images->slots[place] = (uint32_t)images->cache->count;
    return raster_fit(raster, preparation, self->square, images->form.shape, err) &&
           image_cache_append(images->cache, self->square, err);
}

static bool place_piece(void *context, const struct bytes *piece, struct error *err)
{
    struct loader *self = context;
    const volatile sig_atomic_t *stop = self->dataset->options.stop;
    if (stop && *stop)
        return fail_stopped(err);
    struct contents contents = {0};
    bool placed =
        self->dataset->format->read(base_name((*self->first)->name), piece, &contents, err);
    for (const struct data_file **file = self->first; file < self->end; file++) {
        for (size_t i = 0; placed && i < contents.images && self->passed + i < (*file)->images;
             i++) {
            uint32_t *place = &self->places[(*file)->split][(*file)->first + self->passed + i];
            const struct raster raster = contents_raster(&contents, i);
            placed = *place == 0 || place_image(self, &raster, *place - 1, err);
            *place = 0;
        }
    }
    self->passed += contents.images;
    contents_release(&contents);
    return placed;
}

static bool visit(void *context, struct walk *walk, struct walk_entry entry, struct error *err)
{
    struct loader *self = context;
    const struct data_file *key = &(struct data_file){(char *)entry.name};
    self->first = self->end =
        bsearch(&key, self->files, self->file_count, sizeof(void *), by_content);
    if (!self->first || entry.link)
        return true;
    while (self->first > self->files && by_content(self->first - 1, &key) == 0)
        self->first--;
    while (self->end < self->files + self->file_count && by_content(self->end, &key) == 0)
        self->end++;
    self->passed = 0;
    uint32_t checksum = (*self->first)->checksum;
    const bool placed =
        format_read_pieces(self->dataset->format, walk, place_piece, self, &checksum, err);
    if (checksum != (*self->first)->checksum && (placed || err->kind == ERROR_DAMAGED))
        return fail(err, "%s: %s: it has changed since the data set was opened",
                    self->dataset->path, entry.name);
    return placed || fail_within(err, "%s: %s", self->dataset->path, entry.name);
}

/* The whole set decides, and not only our share: the other shares may be loaded on this machine. */
static bool make_room(struct loader *self, size_t count, struct example_form form,
                      struct error *err)
{
    struct images *images = self->images;
    size_t all = 0;
    for (enum split split = 0; split < SPLIT_COUNT; split++)
        all += self->dataset->counts[split];
    const size_t spare = memory_spare();
    if (count == 0 || size_product(all, example_bytes(form)) <= spare / MEMORY_DIVISOR)
        return images_reserve(images, count, form, err);
    *images =
        (struct images){count, form, .cache = image_cache_open(count, example_bytes(form), err)};
    if (images->cache)
        return (images->labels = allocate(count, sizeof *images->labels, err)) &&
               (images->slots = allocate(count, sizeof *images->slots, err)) &&
               (self->square = allocate(1, example_bytes(form), err));
    if (size_product(count, example_bytes(form)) < spare)
        return images_reserve(images, count, form, err);
    error_append(err, "; set TMPDIR to a folder on a local disk with room for them");
    return fail_within(err, "%zu pictures of %zux%zu do not fit in memory", count, form.shape.width,
                       form.shape.height);
}

static bool plan(struct loader *self, const struct selection *selections, size_t selection_count,
                 struct error *err)
{
    const struct dataset_index *dataset = self->dataset;
    for (enum split split = 0; split < SPLIT_COUNT; split++)
        if (!(self->places[split] =
                  allocate(dataset->counts[split] + dataset->copies[split], sizeof(uint32_t), err)))
            return false;
    uint32_t place = 0;
    for (const struct selection *part = selections; part < selections + selection_count; part++) {
        for (size_t i = 0; i < part->count; i++) {
            const size_t index = part->indices ? part->indices[i] : i;
            self->images->labels[place] = dataset->labels[part->split][index];
            self->places[part->split][dataset->places[part->split][index]] = ++place;
        }
    }
    if (!(self->files = allocate(dataset->files.count, sizeof(void *), err)))
        return false;
    FOR_EACH_FILE (file, &dataset->files) {
        bool wanted = false;
        for (size_t i = 0; i < file->images; i++)
            wanted |= self->places[file->split][file->first + i] > 0;
        if (wanted)
            self->files[self->file_count++] = file;
    }
    qsort(self->files, self->file_count, sizeof(void *), by_content);
    return true;
}

bool images_load(struct images *images, const struct dataset_index *dataset,
                 const struct selection *selections, size_t selection_count, struct shape shape,
                 struct error *err)
{
    struct loader self = {dataset, images};
    size_t count = 0;
    for (size_t i = 0; i < selection_count; i++)
        count += selections[i].count;
    const bool walked = make_room(&self, count, (struct example_form){shape}, err) &&
                        plan(&self, selections, selection_count, err) &&
                        (count == 0 || walk_files(dataset->path, visit, &self, err));
    for (enum split split = 0; split < SPLIT_COUNT; split++)
        free(self.places[split]);
    free(self.files);
    free(self.square);
    return walked &&
           (self.loaded == count || fail(err, "%s: %zu pictures have gone since it was opened",
                                         dataset->path, count - self.loaded));
}
