/* An open checkpoint, whose tensors are read from the file as they are needed. */
#pragma once

#include "checkpoint/safetensors.h"

/* It must not move while it is open. */
struct stored {
    struct checkpoint *checkpoint;
    struct input input;
    struct backing backing;
    struct tensor_checksum *checksums; /* Of what has been read; NULL once they are checked. */
    bool has_checksum;
};

/* Reads the header of a safetensors file from `stored->input`. */
bool stored_read_header(struct stored *stored, struct error *err);

/* Holds the file against its checksum, if it has one. What has been read of each tensor, from its
 * start and without a gap, is not read again. */
bool stored_check(struct stored *stored, struct error *err);

/* Accepts one that is all zeros. */
void stored_close(struct stored *stored);
