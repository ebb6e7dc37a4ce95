/* Decoded images in one tar file, for file systems on which many small files are slow.
 *
 * classes.pack is a JSON list of names. Each train_<n>.pack, val_<n>.pack or test_<n>.pack holds a
 * side and a count, then the labels, all as little-endian 32-bit numbers, then
 * pixels[count][3][side][side]. Two files are optional: groups.pack has such a number for each
 * training image, and preparation.pack is a JSON object with the fit and pixel_range it was made
 * with.
 */
#pragma once

#include "data/images.h"

struct pack {
    const json_t *classes; /* Borrowed. */
    struct preparation preparation;
    struct images splits[SPLIT_COUNT];
    uint32_t *groups; /* As in struct dataset_index. */
};

/* Loads the test and validation images. Release whether it succeeds or not. */
bool pack_begin(struct pack *pack, const struct dataset_index *dataset,
                struct preparation preparation, size_t side, struct error *err);

/* Replaces the training images, and their groups. */
bool pack_load_training(struct pack *pack, const struct dataset_index *dataset,
                        struct selection selection, size_t side, struct error *err);

/* The file appears whole, and never replaces another. */
bool pack_write(const char *path, const struct pack *pack, struct error *err);
void pack_release(struct pack *pack);
