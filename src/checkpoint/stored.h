/* An open checkpoint, whose tensors are read from the file as they are needed. */
#pragma once

#include "checkpoint/safetensors.h"

/* It must not move while it is open. */
struct stored {
    struct checkpoint *checkpoint;
    struct input input;
    struct backing backing;
    struct tensor_checksum *checksums; /* Of what has been read. */
    uint32_t *checked;                 /* Each tensor's, once the file is known to be sound. */
    bool has_checksum;
};

/* Reads the header of a safetensors file from `stored->input`. */
bool stored_read_header(struct stored *stored, struct error *err);

/* Holds the file against its checksum, if it has one. What has been read of each tensor, from its
 * start and without a gap, is not read again. From then on, reading a tensor through fails as
 * ERROR_STALE if it has changed. */
bool stored_check(struct stored *stored, struct error *err);

/* Accepts one that is all zeros. */
void stored_close(struct stored *stored);

/* The header of a safetensors file, which stays open until that is destroyed. */
struct checkpoint *checkpoint_open(struct storage *storage, const char *name, struct error *err);

static inline struct stored *stored_of(const struct checkpoint *opened)
{
    return opened->owned;
}
