#include "data/decode.h"

#include <string.h>

#include "base/text.h"

static const char jpeg_start[] = "\xff\xd8\xff", png_start[] = "\x89PNG";

static bool has_start(const struct bytes *file, const char *start)
{
    return file->size > 16 && memcmp(file->data, start, strlen(start)) == 0;
}

bool names_image(const char *name)
{
    return ends_with_ignoring_case(name, ".jpg") || ends_with_ignoring_case(name, ".jpeg") ||
           ends_with_ignoring_case(name, ".png");
}

bool image_looks_whole(const struct bytes *file)
{
    return (has_start(file, jpeg_start) &&
            memcmp(file->data + file->size - 2, "\xff\xd9", 2) == 0) ||
           (has_start(file, png_start) && memcmp(file->data + file->size - 8, "IEND", 4) == 0);
}

bool image_decode(struct raster *raster, struct bytes *storage, const struct bytes *file,
                  struct error *err)
{
    if (has_start(file, jpeg_start))
        return jpeg_decode(raster, storage, file, err);
    if (has_start(file, png_start))
        return png_decode(raster, storage, file, err);
    return fail_damaged(err, "%s",
                        file->size <= 16 ? "empty or truncated" : "neither a JPEG nor a PNG");
}
