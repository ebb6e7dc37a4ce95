/* A decoded image, and its way into the square that the model takes. */
#pragma once

#include "base/memory.h"

enum { MAX_PIXELS = 1 << 27 };

/* Steps are in bytes and may be negative, so grey, planar and rotated images need no copy. */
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

bool jpeg_decode(struct raster *raster, struct bytes *storage, const struct bytes *file,
                 struct error *err);
bool png_decode(struct raster *raster, struct bytes *storage, const struct bytes *file,
                struct error *err);

/* Makes room for an interleaved image, unless it is too large. */
bool raster_reserve(struct raster *raster, struct bytes *storage, size_t width, size_t height,
                    size_t channels, struct error *err);
