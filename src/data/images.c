#include "data/images.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "base/text.h"
#include "checkpoint/checksum.h"
#include "data/format.h"
#include "fs/walk.h"

struct loader {
    const struct dataset_index *dataset;
    enum split split;
    struct images *images;
    uint32_t *places; /* For each image of the split: 1 + where it goes, or 0. */
    size_t loaded;
};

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
    *images = (struct images){0};
}

static int against_name(const void *name, const void *file)
{
    return strcmp(name, ((const struct data_file *)file)->name);
}

static bool place_images(struct loader *loader, const struct data_file *file,
                         const struct bytes *bytes, struct error *err)
{
    if (checksum_add(0, bytes->data, bytes->size) != file->checksum)
        return fail(err, "it has changed since the data set was opened");
    struct contents contents = {0};
    bool placed = file->format->read(base_name(file->name), bytes, true, &contents, err);
    const size_t side = loader->images->side;
    for (size_t i = 0; placed && i < min_size(file->images, contents.images); i++) {
        uint32_t *place = &loader->places[file->first + i];
        struct raster raster = contents.raster;
        raster.origin += i * contents.image_step;
        if (*place > 0)
            placed = raster_fit(&raster, loader->images->pixels + (*place - 1) * image_bytes(side),
                                side, err);
        loader->loaded += *place > 0;
        *place = 0;
    }
    contents_release(&contents);
    return placed;
}

static bool visit(void *context, struct walk *walk, const char *name, struct error *err)
{
    struct loader *loader = context;
    const struct dataset_index *dataset = loader->dataset;
    const struct data_file *file =
        bsearch(name, dataset->files, dataset->file_count, sizeof *file, against_name);
    if (dataset->stop && *dataset->stop)
        return fail_stopped(err);
    bool wanted = false;
    for (size_t i = 0; file && file->split == loader->split && i < file->images; i++)
        wanted |= loader->places[file->first + i] > 0;
    if (!wanted)
        return true;
    const struct bytes *bytes = walk_read(walk, MAX_DATA_FILE_BYTES, err);
    return bytes && (place_images(loader, file, bytes, err) ||
                     fail_within(err, "%s: %s", dataset->path, name));
}

bool images_load(struct images *images, const struct dataset_index *dataset, enum split split,
                 const uint32_t *indices, size_t count, size_t side, struct error *err)
{
    struct loader loader = {dataset, split, images};
    if (!images_reserve(images, count, side, err) ||
        !(loader.places = allocate(dataset->counts[split], sizeof *loader.places, err)))
        return false;
    for (size_t i = 0; i < count; i++) {
        size_t index = indices ? indices[i] : i;
        loader.places[index] = (uint32_t)i + 1;
        images->labels[i] = dataset->labels[split][index];
    }
    bool walked = count == 0 || walk_files(dataset->path, visit, &loader, err);
    free(loader.places);
    return walked &&
           (loader.loaded == count || fail(err, "%s: %zu pictures have gone since it was opened",
                                           dataset->path, count - loader.loaded));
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
