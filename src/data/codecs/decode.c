#include "data/codecs/decode.h"

#include <string.h>

#include "base/text.h"
#include "data/codecs/codec.h"

enum { LEAST_BYTES = 18 };

static bool has_at(const struct bytes *file, size_t offset, const char *mark, size_t length)
{
    return memcmp(file->data + offset, mark, length) == 0;
}

/* Text can begin with "BM" too, so the size of the second header counts as well. */
static bool is_bmp(const struct bytes *file)
{
    return has_at(file, 0, "BM", 2) && read_little_endian(file->data + 14, 4) <= 124;
}

static decode_function *decoder_of(const struct bytes *file)
{
    if (file->size < LEAST_BYTES)
        return NULL;
    if (has_at(file, 0, "\xff\xd8\xff", 3))
        return jpeg_decode;
    if (has_at(file, 0, "\x89PNG", 4))
        return png_decode;
    if (has_at(file, 0, "II*\0", 4) || has_at(file, 0, "MM\0*", 4) || has_at(file, 0, "II+\0", 4) ||
        has_at(file, 0, "MM\0+", 4))
        return tiff_decode;
    if (has_at(file, 0, "RIFF", 4) && has_at(file, 8, "WEBP", 4))
        return webp_decode;
    if (has_at(file, 0, "GIF87a", 6) || has_at(file, 0, "GIF89a", 6))
        return gif_decode;
    return is_bmp(file) ? bmp_decode : NULL;
}

bool names_image(const char *name)
{
    return has_extension(name, "jpg jpeg jpe jfif png tif tiff webp bmp gif");
}

bool begins_image(const struct bytes *head)
{
    return decoder_of(head) != NULL;
}

bool image_looks_plain(const struct bytes *file)
{
    decode_function *decode = decoder_of(file);
    if (decode == jpeg_decode)
        return has_at(file, file->size - 2, "\xff\xd9", 2);
    return decode == png_decode && has_at(file, file->size - 8, "IEND", 4) &&
           !memmem(file->data, file->size, "eXIf", 4) && !memmem(file->data, file->size, "acTL", 4);
}

bool image_decode(struct decoded_image *image, const struct bytes *file, struct error *err)
{
    decode_function *decode = decoder_of(file);
    if (decode)
        return decode(image, file, err);
    return fail_damaged(err, "%s",
                        file->size < LEAST_BYTES ? "empty or truncated"
                                                 : "not a JPEG, PNG, TIFF, WebP, BMP or GIF");
}
