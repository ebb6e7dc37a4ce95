/* Image files, whatever their format. */
#pragma once

#include "data/raster.h"

/* Decodes a JPEG or a PNG, whichever the content is. `storage` holds the pixels. */
bool image_decode(struct raster *raster, struct bytes *storage, const struct bytes *file,
                  struct error *err);

/* Whether a name ends as a JPEG's or a PNG's does. */
bool names_image(const char *name);

/* A quick test that says no to most truncated files, and to few whole ones. */
bool image_looks_whole(const struct bytes *file);
