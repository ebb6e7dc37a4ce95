/* Decoded images in one tar file, for file systems on which many small files are slow.
 *
 * classes.pack is a JSON list of names. Each train_<n>.pack, val_<n>.pack or test_<n>.pack has a
 * header, the labels, any targets as floats, and the examples' records (see images.h). Numbers are
 * little-endian, of 32 bits. For RGB squares with one class each, the header ends after the count.
 * Four files are optional. groups.pack has a number for each training image. identities.pack has a
 * 64-bit number for each image, in the order of enum split. preparation.pack is a JSON object with
 * the fit and pixel_range that it was made with, and features.pack a JSON list of a table's
 * columns.
 */
#pragma once

#include "data/images.h"

struct pack_header {
    uint32_t side, count; /* A side of 0 says that the rest follows. */
    uint32_t channels, height, width, floats, task, targets;
};

struct pack {
    const json_t *classes; /* Borrowed. */
    struct preparation preparation;
    const json_t *features; /* Borrowed, or NULL. */
    struct images splits[SPLIT_COUNT];
    uint64_t *identities[SPLIT_COUNT]; /* As in struct dataset_index, or NULL. */
    uint32_t *groups;                  /* Likewise. */
};

/* Replaces the images of the selection's split. Release whether it succeeds or not. */
bool pack_load(struct pack *pack, const struct dataset_index *dataset, struct selection selection,
               struct shape shape, struct error *err);

/* The file appears whole, and never replaces another. One that was loaded from a set is for its
 * owner alone. */
bool pack_write(const char *path, const struct pack *pack, struct error *err);
void pack_release(struct pack *pack);
