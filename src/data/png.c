#include <png.h>
#include <string.h>

#include "data/raster.h"

static void give_up(png_structp png, const char *message)
{
    error_set(png_get_error_ptr(png), ERROR_DAMAGED, 0, "truncated or damaged (%s)", message);
    png_longjmp(png, 1);
}

static void ignore_warning(png_structp png, const char *message)
{
    (void)png;
    (void)message;
}

static void take(png_structp png, png_bytep data, size_t size)
{
    struct bytes *rest = png_get_io_ptr(png);
    if (size > rest->size)
        png_error(png, "the file ends early");
    memcpy(data, rest->data, size);
    rest->data += size;
    rest->size -= size;
}

/* Like Pillow, this drops alpha and applies no gamma; libpng's simplified interface does neither.
 */
static bool decode(png_structp png, png_infop info, struct raster *raster, struct bytes *storage,
                   struct error *err)
{
    if (setjmp(png_jmpbuf(png)))
        return false;
    png_read_info(png, info);
    if (!raster_reserve(raster, storage, png_get_image_width(png, info),
                        png_get_image_height(png, info), 3, err))
        return false;
    png_set_expand(png);
    png_set_strip_16(png);
    png_set_strip_alpha(png);
    png_set_gray_to_rgb(png);
    const size_t rows = raster->height * (size_t)png_set_interlace_handling(png);
    png_read_update_info(png, info);
    if (png_get_rowbytes(png, info) != 3 * raster->width)
        png_error(png, "its pixels do not convert to RGB");
    for (size_t row = 0; row < rows; row++)
        png_read_row(png, storage->data + row % raster->height * 3 * raster->width, NULL);
    png_read_end(png, NULL);
    return true;
}

bool png_decode(struct raster *raster, struct bytes *storage, const struct bytes *file,
                struct error *err)
{
    struct bytes rest = *file;
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, err, give_up, ignore_warning);
    png_infop info = png_create_info_struct(png);
    png_set_read_fn(png, &rest, take);
    bool decoded = info ? decode(png, info, raster, storage, err) : fail_memory(err);
    png_destroy_read_struct(&png, &info, NULL);
    return decoded;
}
