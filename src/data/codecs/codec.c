#include "data/codecs/codec.h"

#include <string.h>

bool check_image_size(size_t width, size_t height, struct error *err)
{
    if (width == 0 || height == 0)
        return fail_damaged(err, "it has no pixels");
    return size_product(width, height) <= MAX_PIXELS ||
           fail_damaged(err, "%zux%zu is above the limit of %d pixels", width, height, MAX_PIXELS);
}

bool reserve_pixels(struct decoded_image *image, size_t width, size_t height, size_t channels,
                    enum sample_type type, struct error *err)
{
    const size_t sample = sample_bytes(type), pixel = channels * sample;
    if (!check_image_size(width, height, err) ||
        !bytes_reserve(&image->storage, width * height * pixel, err))
        return false;
    image->raster = (struct raster){image->storage.data,
                                    width,
                                    height,
                                    (ptrdiff_t)pixel,
                                    (ptrdiff_t)(width * pixel),
                                    channels < 3 ? 0 : (ptrdiff_t)sample,
                                    type};
    return true;
}

bool has_colours(const uint8_t *palette, size_t count)
{
    for (; count-- > 0; palette += 3)
        if (palette[0] != palette[1] || palette[0] != palette[2])
            return true;
    return false;
}

size_t take_bytes(struct bytes *rest, void *to, size_t size)
{
    size = min_size(size, rest->size);
    memcpy(to, rest->data, size);
    rest->data += size;
    rest->size -= size;
    return size;
}

/* Tag 0x0112 of the first directory. */
unsigned exif_orientation(const uint8_t *data, size_t size)
{
    if (size >= 6 && memcmp(data, "Exif\0", 6) == 0) {
        data += 6;
        size -= 6;
    }
    if (size < 8 || (memcmp(data, "II", 2) != 0 && memcmp(data, "MM", 2) != 0))
        return 1;
    uint64_t (*number)(const uint8_t *, size_t) =
        data[0] == 'I' ? read_little_endian : read_big_endian;
    size_t directory = number(data + 4, 4),
           entries = directory + 2 <= size ? number(data + directory, 2) : 0;
    for (size_t at = directory + 2; entries-- > 0 && at + 12 <= size; at += 12) {
        const uint64_t value = number(data + at + 8, 2);
        if (number(data + at, 2) == 0x0112)
            return value >= 1 && value <= 8 ? (unsigned)value : 1;
    }
    return 1;
}

void turn_upright(struct raster *raster, unsigned orientation)
{
    if (orientation >= 5 && orientation <= 8) {
        *raster = (struct raster){raster->origin,   raster->height,     raster->width,
                                  raster->row_step, raster->pixel_step, raster->channel_step,
                                  raster->type};
        orientation -= 4;
    }
    if (orientation == 2 || orientation == 3) {
        raster->origin += (ptrdiff_t)(raster->width - 1) * raster->pixel_step;
        raster->pixel_step = -raster->pixel_step;
    }
    if (orientation == 3 || orientation == 4) {
        raster->origin += (ptrdiff_t)(raster->height - 1) * raster->row_step;
        raster->row_step = -raster->row_step;
    }
}
