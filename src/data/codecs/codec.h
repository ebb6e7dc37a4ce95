/* What the decoders share. Each hands one format to its library. */
#pragma once

#include "data/codecs/decoded_image.h"

typedef bool decode_function(struct decoded_image *image, const struct bytes *file,
                             struct error *err);
decode_function jpeg_decode, png_decode, tiff_decode, webp_decode, bmp_decode, gif_decode;

bool check_image_size(size_t width, size_t height, struct error *err);

/* Makes room for an interleaved image, unless it is too large. Under three channels it is grey. */
bool reserve_pixels(struct decoded_image *image, size_t width, size_t height, size_t channels,
                    enum sample_type type, struct error *err);

/* Whether any of these RGB triples is not grey. */
bool has_colours(const uint8_t *palette, size_t count);

/* Copies up to `size` bytes from the front of `rest`, and gives their number. */
size_t take_bytes(struct bytes *rest, void *to, size_t size);

/* From 1, for upright, to 8. The block may begin with JPEG's "Exif" marker. */
unsigned exif_orientation(const uint8_t *data, size_t size);
void turn_upright(struct raster *raster, unsigned orientation);
