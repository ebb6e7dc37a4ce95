/* A decoded picture, and its way into the square that the model takes. */
#pragma once

#include "base/memory.h"

enum { MOST_PIXELS = 1 << 27 };

/* Steps are in bytes and may be negative, so grey, planar and rotated pictures need no copy. */
struct raster {
    const uint8_t *origin; /* Red, at the top left. */
    size_t width, height;
    ptrdiff_t pixel_step, row_step, channel_step;
};

static inline struct raster planar_raster(const uint8_t *pixels, size_t width, size_t height,
                                          bool grey)
{
    return (struct raster){
        pixels, width, height, 1, (ptrdiff_t)width, grey ? 0 : (ptrdiff_t)(width * height)};
}

/* Writes square[3][side][side]. Resizes as torchvision does: bilinear, and antialiased. */
bool raster_fit(const struct raster *raster, uint8_t *square, size_t side, struct error *err);

/* Decodes a JPEG or a PNG, whichever the content is. `storage` holds the pixels. */
bool raster_decode(struct raster *raster, struct bytes *storage, const struct bytes *file,
                   struct error *err);

/* Whether a name ends as a JPEG's or a PNG's does. */
bool names_picture(const char *name);

/* A quick test that says no to most truncated files, and to few whole ones. */
bool raster_looks_whole(const struct bytes *file);

bool jpeg_decode(struct raster *raster, struct bytes *storage, const struct bytes *file,
                 struct error *err);
bool png_decode(struct raster *raster, struct bytes *storage, const struct bytes *file,
                struct error *err);

/* Makes room for an interleaved picture, unless it is too large. */
bool raster_reserve(struct raster *raster, struct bytes *storage, size_t width, size_t height,
                    size_t channels, struct error *err);
