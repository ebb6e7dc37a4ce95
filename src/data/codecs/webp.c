#include <string.h>
#include <webp/demux.h>

#include "data/codecs/codec.h"

static unsigned orientation_of(const WebPDemuxer *chunks)
{
    WebPChunkIterator exif;
    if (!WebPDemuxGetChunk(chunks, "EXIF", 1, &exif))
        return 1;
    const unsigned orientation = exif_orientation(exif.chunk.bytes, exif.chunk.size);
    WebPDemuxReleaseChunkIterator(&exif);
    return orientation;
}

/* The decoder of animations reads still images too. */
bool webp_decode(struct decoded_image *image, const struct bytes *file, struct error *err)
{
    int width, height, time;
    if (!WebPGetInfo(file->data, file->size, &width, &height))
        return fail_damaged(err, "truncated or damaged (no WebP header)");
    if (!reserve_pixels(image, (size_t)width, (size_t)height, 4, SAMPLE_U8, err))
        return false;
    WebPAnimDecoder *decoder = WebPAnimDecoderNew(&(WebPData){file->data, file->size}, NULL);
    WebPAnimInfo canvas;
    uint8_t *pixels;
    const bool decoded = decoder && WebPAnimDecoderGetInfo(decoder, &canvas) &&
                         canvas.canvas_width == (uint32_t)width &&
                         canvas.canvas_height == (uint32_t)height &&
                         WebPAnimDecoderGetNext(decoder, &pixels, &time);
    if (decoded) {
        memcpy(image->storage.data, pixels, 4 * (size_t)width * (size_t)height);
        image->has_more_frames = canvas.frame_count > 1;
        turn_upright(&image->raster, orientation_of(WebPAnimDecoderGetDemuxer(decoder)));
    }
    WebPAnimDecoderDelete(decoder);
    return decoded || fail_damaged(err, "truncated or damaged (not a whole WebP)");
}
