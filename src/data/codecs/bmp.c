#include <stdlib.h>
#include <string.h>

#include "data/codecs/codec.h"

#define STB_IMAGE_IMPLEMENTATION
#define STBI_ONLY_BMP
#define STBI_NO_STDIO
#define STBI_NO_LINEAR
#define STBI_ASSERT(condition) /* It asserts on what files hold. */
#include <stb/stb_image.h>

/* stb makes up black pixels beyond the end of a file, so we watch for that ourselves. */
struct source {
    struct bytes rest;
    bool ran_out;
};

static int take(void *context, char *to, int size)
{
    struct source *source = context;
    source->ran_out |= source->rest.size == 0;
    return (int)take_bytes(&source->rest, to, (size_t)size);
}

static void skip(void *context, int size)
{
    struct bytes *rest = &((struct source *)context)->rest;
    const size_t count = min_size((size_t)size, rest->size);
    rest->data += count;
    rest->size -= count;
}

static int is_at_end(void *context)
{
    return ((struct source *)context)->rest.size == 0;
}

static bool fail_bmp(const char *cause, struct error *err)
{
    return fail_damaged(err, "truncated, damaged or compressed (%s)", cause);
}

bool bmp_decode(struct decoded_image *image, const struct bytes *file, struct error *err)
{
    int width, height, channels;
    if (!stbi_info_from_memory(file->data, (int)file->size, &width, &height, &channels))
        return fail_bmp("no header of a plain BMP", err);
    const size_t columns = (unsigned)width, rows = (size_t)llabs(height);
    if (!reserve_pixels(image, columns, rows, 3, SAMPLE_U8, err))
        return false;
    if (columns * rows / 8 > file->size)
        return fail_bmp("the file ends early", err);
    struct source source = {*file};
    uint8_t *pixels = stbi_load_from_callbacks(&(stbi_io_callbacks){take, skip, is_at_end}, &source,
                                               &width, &height, &channels, 3);
    if (!pixels)
        return fail_bmp(stbi_failure_reason(), err);
    memcpy(image->storage.data, pixels, 3 * columns * rows);
    stbi_image_free(pixels);
    return !source.ran_out || fail_bmp("the file ends early", err);
}
