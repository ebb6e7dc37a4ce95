/* Image files, whatever their format. */
#pragma once

#include "data/codecs/decoded_image.h"

/* Goes by the content alone. */
bool image_decode(struct decoded_image *image, const struct bytes *file, struct error *err);

/* Whether a name ends as an image's does. */
bool names_image(const char *name);

/* Whether a file that begins so is an image. IMAGE_HEAD_BYTES are enough. */
enum { IMAGE_HEAD_BYTES = 32 };
bool begins_image(const struct bytes *head);

/* Whether decoding would tell nothing more: a quick test that says no to most truncated files. */
bool image_looks_plain(const struct bytes *file);
