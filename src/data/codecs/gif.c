#include <gif_lib.h>
#include <string.h>

#include "data/codecs/codec.h"

static int take(GifFileType *gif, GifByteType *to, int size)
{
    return (int)take_bytes(gif->UserData, to, (size_t)size);
}

static bool fail_gif(int code, struct error *err)
{
    const char *cause = GifErrorString(code);
    return fail_damaged(err, "truncated or damaged (%s)", cause ? cause : "no picture in it");
}

/* Goes to the next frame, and notes its transparent colour. False if there is none. */
static bool find_frame(GifFileType *gif, uint8_t *transparent)
{
    GifRecordType record = TERMINATE_RECORD_TYPE;
    while (DGifGetRecordType(gif, &record) && record == EXTENSION_RECORD_TYPE) {
        int code;
        GifByteType *block;
        GraphicsControlBlock control;
        if (!DGifGetExtension(gif, &code, &block))
            return false;
        if (block && code == GRAPHICS_EXT_FUNC_CODE &&
            DGifExtensionToGCB(block[0], block + 1, &control) && control.TransparentColor >= 0)
            *transparent = (uint8_t)control.TransparentColor;
        while (block)
            if (!DGifGetExtensionNext(gif, &block))
                return false;
    }
    return record == IMAGE_DESC_RECORD_TYPE;
}

/* Leaves one index for each pixel of the canvas. */
static bool read_rows(GifFileType *gif, uint8_t *canvas, size_t width)
{
    static const struct {
        int first, step;
    } passes[] = {{0, 8}, {4, 8}, {2, 4}, {1, 2}, {0, 1}};
    const GifImageDesc frame = gif->Image;
    for (size_t pass = frame.Interlace ? 0 : 4; pass < (frame.Interlace ? 4 : 5); pass++)
        for (int row = passes[pass].first; row < frame.Height; row += passes[pass].step)
            if (!DGifGetLine(gif, canvas + (size_t)(frame.Top + row) * width + frame.Left,
                             frame.Width))
                return false;
    return true;
}

/* In place, and so from the end. */
static void look_up_colours(uint8_t *canvas, size_t count, const ColorMapObject *palette)
{
    while (count-- > 0) {
        const uint8_t index = canvas[count];
        GifColorType colour = {index, index, index};
        if (palette)
            colour = index < palette->ColorCount ? palette->Colors[index] : (GifColorType){0};
        memcpy(canvas + 3 * count, &colour, 3);
    }
}

/* As in Pillow, what the frame leaves uncovered has the transparent colour, or else the first. */
static bool decode(GifFileType *gif, struct decoded_image *image, struct error *err)
{
    uint8_t background = 0;
    if (!find_frame(gif, &background) || !DGifGetImageDesc(gif))
        return fail_gif(gif->Error, err);
    const GifImageDesc frame = gif->Image;
    const size_t width = max_size((size_t)gif->SWidth, (size_t)frame.Left + (size_t)frame.Width),
                 height = max_size((size_t)gif->SHeight, (size_t)frame.Top + (size_t)frame.Height);
    if (!check_image_size((size_t)frame.Width, (size_t)frame.Height, err) ||
        !reserve_pixels(image, width, height, 3, SAMPLE_U8, err))
        return false;
    memset(image->storage.data, background, width * height);
    if (!read_rows(gif, image->storage.data, width))
        return fail_gif(gif->Error, err);
    const ColorMapObject *palette = frame.ColorMap ? frame.ColorMap : gif->SColorMap;
    if (image->wants_indices && palette &&
        has_colours((const uint8_t *)palette->Colors, (size_t)palette->ColorCount))
        palette = NULL;
    look_up_colours(image->storage.data, width * height, palette);
    image->has_more_frames = find_frame(gif, &background);
    return true;
}

bool gif_decode(struct decoded_image *image, const struct bytes *file, struct error *err)
{
    struct bytes rest = *file;
    int code = 0;
    GifFileType *gif = DGifOpen(&rest, take, &code);
    if (!gif)
        return fail_gif(code, err);
    const bool decoded = decode(gif, image, err);
    DGifCloseFile(gif, &code);
    return decoded;
}
