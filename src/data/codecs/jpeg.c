#include <setjmp.h>
#include <stdio.h>

#include <jpeglib.h>

#include <jerror.h>

#include "data/codecs/codec.h"

/* Each scan of a progressive file revisits every pixel. Real ones have about ten. */
enum { MAX_SCANS = 200 };

struct decoder {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    struct error *err;
};

static void give_up(j_common_ptr jpeg)
{
    struct decoder *decoder = (struct decoder *)jpeg;
    char message[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, message);
    error_set(decoder->err, ERROR_DAMAGED, 0, "truncated or damaged (%s)", message);
    longjmp(decoder->escape, 1);
}

/* libjpeg only warns of lost data, and fills in grey. A few warnings lose nothing. */
static void judge_message(j_common_ptr jpeg, int level)
{
    int code = jpeg->err->msg_code;
    if (level < 0 && code != JWRN_EXTRANEOUS_DATA && code != JWRN_JFIF_MAJOR &&
        code != JWRN_ADOBE_XFORM && code != JWRN_NOT_SEQUENTIAL)
        give_up(jpeg);
}

static void limit_scans(j_common_ptr jpeg)
{
    struct decoder *decoder = (struct decoder *)jpeg;
    if (decoder->jpeg.input_scan_number > MAX_SCANS) {
        error_set(decoder->err, ERROR_DAMAGED, 0, "more than the limit of %d scans", MAX_SCANS);
        longjmp(decoder->escape, 1);
    }
}

/* The inks are stored inverted, as Photoshop writes them and Pillow assumes. */
static void inks_to_rgb(uint8_t *pixels, size_t count)
{
    for (; count-- > 0; pixels += 4)
        for (size_t channel = 0; channel < 3; channel++)
            pixels[channel] = (uint8_t)((pixels[channel] * pixels[3] + 127) / 255);
}

static bool decode(struct decoder *decoder, struct decoded_image *image, const struct bytes *file)
{
    struct raster *raster = &image->raster;
    const struct bytes *storage = &image->storage;
    struct jpeg_decompress_struct *jpeg = &decoder->jpeg;
    if (setjmp(decoder->escape))
        return false;
    jpeg_create_decompress(jpeg);
    jpeg->progress = &decoder->progress;
    jpeg_mem_src(jpeg, file->data, file->size);
    jpeg_save_markers(jpeg, JPEG_APP0 + 1, 0xffff);
    jpeg_read_header(jpeg, TRUE);
    const bool inks = jpeg->out_color_space == JCS_CMYK;
    jpeg->out_color_space = inks ? JCS_CMYK : JCS_RGB;
    if (!reserve_pixels(image, jpeg->image_width, jpeg->image_height, inks ? 4 : 3, SAMPLE_U8,
                        decoder->err))
        return false;

    jpeg_start_decompress(jpeg);
    while (jpeg->output_scanline < jpeg->output_height)
        jpeg_read_scanlines(
            jpeg, (JSAMPROW[]){storage->data + jpeg->output_scanline * raster->row_step}, 1);
    if (inks)
        inks_to_rgb(storage->data, raster->width * raster->height);
    unsigned orientation = 1;
    for (jpeg_saved_marker_ptr marker = jpeg->marker_list; marker && orientation == 1;
         marker = marker->next)
        orientation = exif_orientation(marker->data, marker->data_length);
    turn_upright(raster, orientation);
    jpeg_finish_decompress(jpeg);
    return true;
}

bool jpeg_decode(struct decoded_image *image, const struct bytes *file, struct error *err)
{
    struct decoder decoder = {.progress = {.progress_monitor = limit_scans}, .err = err};
    decoder.jpeg.err = jpeg_std_error(&decoder.errors);
    decoder.errors.error_exit = give_up;
    decoder.errors.emit_message = judge_message;
    bool decoded = decode(&decoder, image, file);
    jpeg_destroy_decompress(&decoder.jpeg);
    return decoded;
}
