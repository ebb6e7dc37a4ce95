#include <png.h>
#include <string.h>

#include "data/codecs/codec.h"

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
    if (take_bytes(png_get_io_ptr(png), data, size) < size)
        png_error(png, "the file ends early");
}

/* An animation's chunk is one that libpng does not know. */
static int note_chunk(png_structp png, png_unknown_chunkp chunk)
{
    struct decoded_image *image = png_get_user_chunk_ptr(png);
    image->has_more_frames |= memcmp(chunk->name, "acTL", 4) == 0 && chunk->size >= 4 &&
                              read_big_endian(chunk->data, 4) > 1;
    return 1;
}

static bool has_colour_palette(png_structp png, png_infop info)
{
    png_colorp palette = NULL;
    int count = 0;
    png_get_PLTE(png, info, &palette, &count);
    return png_get_color_type(png, info) == PNG_COLOR_TYPE_PALETTE &&
           has_colours((const uint8_t *)palette, (size_t)count);
}

/* Like Pillow, this drops alpha and applies no gamma; libpng's simplified interface does neither.
 */
static bool decode(png_structp png, png_infop info, struct decoded_image *image, struct error *err)
{
    const struct raster *raster = &image->raster;
    if (setjmp(png_jmpbuf(png)))
        return false;
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, (png_const_bytep) "acTL", 1);
    png_set_read_user_chunk_fn(png, image, note_chunk);
    png_read_info(png, info);
    if (image->wants_indices && has_colour_palette(png, info))
        png_set_packing(png);
    else
        png_set_expand(png);
    png_set_swap(png);
    png_set_strip_alpha(png);
    const size_t passes = (size_t)png_set_interlace_handling(png);
    if (!check_image_size(png_get_image_width(png, info), png_get_image_height(png, info), err))
        return false;
    png_read_update_info(png, info);
    if (!reserve_pixels(image, png_get_image_width(png, info), png_get_image_height(png, info),
                        png_get_channels(png, info),
                        png_get_bit_depth(png, info) == 16 ? SAMPLE_U16 : SAMPLE_U8, err))
        return false;
    for (size_t row = 0; row < passes * raster->height; row++)
        png_read_row(png, image->storage.data + row % raster->height * (size_t)raster->row_step,
                     NULL);
    png_read_end(png, info);

    png_uint_32 size = 0;
    png_bytep exif = NULL;
    png_get_eXIf_1(png, info, &size, &exif);
    const unsigned orientation = exif_orientation(exif, size);
    turn_upright(&image->raster, orientation);
    image->is_turned_png = orientation != 1;
    return true;
}

bool png_decode(struct decoded_image *image, const struct bytes *file, struct error *err)
{
    struct bytes rest = *file;
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, err, give_up, ignore_warning);
    png_infop info = png_create_info_struct(png);
    png_set_read_fn(png, &rest, take);
    bool decoded = info ? decode(png, info, image, err) : fail_memory(err);
    png_destroy_read_struct(&png, &info, NULL);
    return decoded;
}
