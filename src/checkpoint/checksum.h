/* The CRC-32 of a checkpoint's content. It does not depend on how the header is spelt or the data
 * ordered, so it survives any faithful rewrite. fedavg-protocol(7) defines it. */
#pragma once

#include "checkpoint/slices.h"

#define CHECKSUM_KEY "crc32"

/* Covers the metadata and the tensors' names, types and shapes. Continue it with checksum_add()
 * over each tensor's data, in name order. */
bool checksum_begin(const struct checkpoint *checkpoint, uint32_t *checksum, struct error *err);

uint32_t checksum_add(uint32_t checksum, const void *data, size_t size);
bool checksum_add_tensors(const struct checkpoint *checkpoint, uint32_t *checksum,
                          struct error *err);

/* Of the start of one tensor's data, so that tensors can be gone through in any order. */
struct tensor_checksum {
    uint32_t value;
    size_t bytes;
};

void checksum_extend(struct tensor_checksum *checksum, const void *data, size_t size);

/* The checkpoint's, from the whole one of each of its tensors. */
bool checksum_join(const struct checkpoint *checkpoint, const struct tensor_checksum *parts,
                   uint32_t *checksum, struct error *err);

struct checksum_text {
    char text[9];
};

struct checksum_text checksum_format(uint32_t checksum);
