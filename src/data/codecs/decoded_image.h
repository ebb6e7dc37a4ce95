/* What decoding an image file gives. */
#pragma once

#include "data/raster.h"

struct decoded_image {
    struct raster raster; /* Upright. */
    struct bytes storage; /* Holds the pixels. Release with free(storage.data). */
    bool wants_indices;   /* Set beforehand: a palette of colours is not to be looked up. */
    bool has_more_frames; /* Or pages. Only the first is decoded. */
    bool is_turned_png;   /* Version 1.0 left those as they were. */
};
