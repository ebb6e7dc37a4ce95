/* What decoding an image file gives. */
#pragma once

#include "data/raster.h"

struct decoded_image {
    struct raster raster; /* Upright. */
    struct bytes storage; /* Holds the pixels. Release with free(storage.data). */
    bool has_more_frames; /* Or pages. Only the first is decoded. */
    bool is_turned_png;   /* Version 1.0 left those as they were. */
};
