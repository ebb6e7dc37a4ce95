/* Decoded images in one tar file, for file systems on which many small files are slow.
 *
 * classes.pack is a JSON list of names. Each train_<n>.pack, val_<n>.pack or test_<n>.pack holds a
 * side and a count, then the labels, all as little-endian 32-bit numbers, then
 * pixels[count][3][side][side]. Three files are optional. groups.pack has such a number for each
 * training image. identities.pack has a 64-bit number for each image, in the order of enum split.
 * preparation.pack is a JSON object with the fit and pixel_range that it was made with.
 */
#pragma once

#include "data/images.h"

struct pack {
    const json_t *classes; /* Borrowed. */
    struct preparation preparation;
    struct images splits[SPLIT_COUNT];
    uint64_t *identities[SPLIT_COUNT]; /* As in struct dataset_index, or NULL. */
    uint32_t *groups;                  /* Likewise. */
};

/* Replaces the images of the selection's split. Release whether it succeeds or not. */
bool pack_load(struct pack *pack, const struct dataset_index *dataset, struct selection selection,
               size_t side, struct error *err);

/* The file appears whole, and never replaces another. One that was loaded from a set is for its
 * owner alone. */
bool pack_write(const char *path, const struct pack *pack, struct error *err);
void pack_release(struct pack *pack);
