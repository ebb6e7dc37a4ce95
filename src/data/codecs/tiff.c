#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "data/codecs/codec.h"

/* Last, since it makes a macro of our COMPRESSION_NONE. */
#include <tiffio.h>

enum { MAX_BLOCK_BYTES = 1 << 30 };

struct source {
    const struct bytes *file;
    uint64_t at;
};

struct fields {
    uint32_t width, height;
    uint16_t bits, channels, format, photometric, planar, orientation;
    uint16_t extra; /* What the first channel after the colours is. */
};

/* Before version 4.5, libtiff has only one handler for the whole process. */
static _Thread_local char complaint[160];

PRINTF_LIKE(2, 0) static void complain(const char *module, const char *format, va_list arguments)
{
    (void)module;
    vsnprintf(complaint, sizeof complaint, format, arguments);
}

static bool fail_tiff(struct error *err)
{
    return fail_damaged(err, "truncated, damaged or of a rare kind (%s)", complaint);
}

static tmsize_t take(thandle_t context, void *to, tmsize_t size)
{
    struct source *source = context;
    const size_t at = min_size(source->at, source->file->size);
    size = (tmsize_t)take_bytes(&(struct bytes){source->file->data + at, source->file->size - at},
                                to, (size_t)size);
    source->at += (uint64_t)size;
    return size;
}

static toff_t seek(thandle_t context, toff_t offset, int whence)
{
    struct source *source = context;
    if (whence != SEEK_SET)
        offset += whence == SEEK_CUR ? source->at : source->file->size;
    return source->at = offset;
}

static toff_t size_of(thandle_t context)
{
    return ((struct source *)context)->file->size;
}

static int close_nothing(thandle_t context)
{
    (void)context;
    return 0;
}

static struct fields read_fields(TIFF *tiff)
{
    struct fields fields = {.photometric = PHOTOMETRIC_MINISBLACK};
    uint16_t extra_count = 0, *extras = NULL;
    TIFFGetField(tiff, TIFFTAG_IMAGEWIDTH, &fields.width);
    TIFFGetField(tiff, TIFFTAG_IMAGELENGTH, &fields.height);
    TIFFGetField(tiff, TIFFTAG_PHOTOMETRIC, &fields.photometric);
    TIFFGetFieldDefaulted(tiff, TIFFTAG_BITSPERSAMPLE, &fields.bits);
    TIFFGetFieldDefaulted(tiff, TIFFTAG_SAMPLESPERPIXEL, &fields.channels);
    TIFFGetFieldDefaulted(tiff, TIFFTAG_SAMPLEFORMAT, &fields.format);
    TIFFGetFieldDefaulted(tiff, TIFFTAG_PLANARCONFIG, &fields.planar);
    TIFFGetFieldDefaulted(tiff, TIFFTAG_ORIENTATION, &fields.orientation);
    if (TIFFGetField(tiff, TIFFTAG_EXTRASAMPLES, &extra_count, &extras) && extra_count > 0)
        fields.extra = extras[0];
    return fields;
}

/* Palettes, inks, luma and chroma, and fewer than eight bits. */
static bool decode_converted(TIFF *tiff, const struct fields *fields, struct decoded_image *image,
                             struct error *err)
{
    /* Asking for the file's own orientation keeps libtiff from mirroring: it cannot turn. */
    return reserve_pixels(image, fields->width, fields->height, 4, SAMPLE_U8, err) &&
           (TIFFReadRGBAImageOriented(tiff, fields->width, fields->height,
                                      (void *)image->storage.data, fields->orientation, 1) ||
            fail_tiff(err));
}

/* A plane is one channel, or all of them interleaved. A strip is a tile as wide as the image. */
static bool read_plane(TIFF *tiff, const struct fields *fields, uint16_t plane, size_t pixel,
                       uint8_t *block, uint8_t *to)
{
    const bool tiled = TIFFIsTiled(tiff);
    uint32_t width = fields->width, height = 0;
    if (tiled)
        TIFFGetField(tiff, TIFFTAG_TILEWIDTH, &width);
    TIFFGetFieldDefaulted(tiff, tiled ? TIFFTAG_TILELENGTH : TIFFTAG_ROWSPERSTRIP, &height);
    for (size_t top = 0; top < fields->height; top += height) {
        for (size_t left = 0; left < fields->width; left += width) {
            const size_t rows = min_size(height, fields->height - top);
            const tmsize_t got =
                tiled ? TIFFReadTile(tiff, block, (uint32_t)left, (uint32_t)top, 0, plane)
                      : TIFFReadEncodedStrip(tiff, TIFFComputeStrip(tiff, (uint32_t)top, plane),
                                             block, -1);
            if (got < (tmsize_t)(rows * width * pixel))
                return false;
            for (size_t row = 0; row < rows; row++)
                memcpy(to + ((top + row) * fields->width + left) * pixel,
                       block + row * width * pixel, min_size(width, fields->width - left) * pixel);
        }
    }
    return true;
}

static void divide_by_alpha(uint8_t *pixels, const struct raster *raster)
{
    for (size_t i = 0; i < raster->width * raster->height; i++, pixels += raster->pixel_step) {
        const size_t alpha = pixels[3 * raster->channel_step];
        for (ptrdiff_t at = 0; at < 3 * raster->channel_step; at += raster->channel_step)
            pixels[at] = alpha ? (uint8_t)min_size((size_t)pixels[at] * 255 / alpha, 255) : 0;
    }
}

/* Grey and RGB, which libtiff's conversion would cut to eight bits and darken by their alpha. */
static bool decode_samples(TIFF *tiff, const struct fields *fields, enum sample_type type,
                           struct decoded_image *image, struct error *err)
{
    if (!reserve_pixels(image, fields->width, fields->height, fields->channels, type, err))
        return false;
    struct raster *raster = &image->raster;
    uint8_t *pixels = image->storage.data;
    const uint16_t planes = fields->planar == PLANARCONFIG_SEPARATE ? fields->channels : 1;
    raster->pixel_step /= planes;
    raster->row_step /= planes;
    const size_t plane_bytes = (size_t)raster->row_step * raster->height;
    if (planes >= 3)
        raster->channel_step = (ptrdiff_t)plane_bytes;

    uint8_t *block =
        allocate(TIFFIsTiled(tiff) ? TIFFTileSize64(tiff) : TIFFStripSize64(tiff), 1, err);
    bool read = block != NULL;
    for (uint16_t plane = 0; read && plane < planes; plane++)
        read = read_plane(tiff, fields, plane, (size_t)raster->pixel_step, block,
                          pixels + plane * plane_bytes) ||
               fail_tiff(err);
    free(block);
    if (read && fields->photometric == PHOTOMETRIC_MINISWHITE)
        for (size_t i = 0; i < planes * plane_bytes; i++)
            pixels[i] ^= 0xff;
    if (read && fields->extra == EXTRASAMPLE_ASSOCALPHA && type == SAMPLE_U8 &&
        fields->channels == 4)
        divide_by_alpha(pixels, raster);
    return read;
}

static bool decode(TIFF *tiff, struct decoded_image *image, struct error *err)
{
    const struct fields fields = read_fields(tiff);
    const bool rgb = fields.photometric == PHOTOMETRIC_RGB,
               grey = fields.photometric <= PHOTOMETRIC_MINISBLACK,
               floats = fields.format == SAMPLEFORMAT_IEEEFP;
    const char kind = fields.format == SAMPLEFORMAT_INT ? 'i' : 'u';
    const enum sample_type type = sample_type_of(floats ? 'f' : kind, fields.bits / 8U);
    if (rgb ? fields.channels < 3 || fields.channels > 4
            : grey && fields.channels != 1 + (fields.extra != EXTRASAMPLE_UNSPECIFIED))
        return fail_damaged(err, "its %d channels are neither grey nor RGB", fields.channels);
    if ((TIFFIsTiled(tiff) ? TIFFTileSize64(tiff) : 0) > MAX_BLOCK_BYTES)
        return fail_damaged(err, "its tiles are above the limit of %d bytes", MAX_BLOCK_BYTES);
    const bool is_plain = (rgb || grey) && fields.bits % 8 == 0 && type < SAMPLE_TYPES &&
                          fields.format <= SAMPLEFORMAT_VOID &&
                          !(floats && fields.photometric == PHOTOMETRIC_MINISWHITE);
    if (is_plain ? !decode_samples(tiff, &fields, type, image, err)
                 : !decode_converted(tiff, &fields, image, err))
        return false;
    turn_upright(&image->raster, fields.orientation);
    image->has_more_frames = !TIFFLastDirectory(tiff);
    return true;
}

bool tiff_decode(struct decoded_image *image, const struct bytes *file, struct error *err)
{
    struct source source = {file};
    TIFFSetErrorHandler(complain);
    TIFFSetWarningHandler(NULL);
    snprintf(complaint, sizeof complaint, "the file ends early");
    TIFF *tiff =
        TIFFClientOpen("TIFF", "rm", &source, take, take, seek, close_nothing, size_of, NULL, NULL);
    if (!tiff)
        return fail_tiff(err);
    const bool decoded = decode(tiff, image, err);
    TIFFClose(tiff);
    return decoded;
}
