/* Decoded images in one tar file, for file systems on which many small files are slow.
 *
 * classes.pack is a JSON list of names. Each train_<n>.pack or test_<n>.pack holds a side and a
 * count, then the labels, all as little-endian 32-bit numbers, then pixels[count][3][side][side].
 */
#pragma once

#include "data/images.h"

/* The file appears whole, and never replaces another. */
bool pack_write(const char *path, const json_t *classes, const struct images splits[SPLIT_COUNT],
                struct error *err);
