/* The CRC-32 of a checkpoint's content. It does not depend on how the header is spelt or the data
 * ordered, so it survives any faithful rewrite. fedavg-protocol(7) defines it. */
#pragma once

#include "checkpoint/checkpoint.h"

/* Covers the metadata and the tensors' names, types and shapes. Continue it with checksum_add()
 * over each tensor's data, in name order. */
bool checksum_begin(const struct checkpoint *checkpoint, uint32_t *checksum, struct error *err);

uint32_t checksum_add(uint32_t checksum, const void *data, size_t size);

struct checksum_text {
    char text[9];
};

struct checksum_text checksum_format(uint32_t checksum);
