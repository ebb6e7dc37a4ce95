/* An open checkpoint, whose tensors are read from the file as they are needed. */
#pragma once

#include "checkpoint/safetensors.h"

/* The header of a safetensors file, which stays open until that is destroyed. The second takes over
 * the input, even on failure. */
struct checkpoint *checkpoint_open(struct storage *storage, const char *name, struct error *err);
struct checkpoint *checkpoint_open_input(struct input *input, struct error *err);

/* Of one that is open so; for messages. */
const char *checkpoint_path(const struct checkpoint *file);

/* Whether it is open on a file that has one. */
bool checkpoint_has_checksum(const struct checkpoint *file);

/* Holds the file against its checksum, if it has one. What has been read of each tensor, from its
 * start and without a gap, is not read again. From then on, reading a tensor through fails as
 * ERROR_STALE if it has changed. */
bool checkpoint_verify(const struct checkpoint *file, struct error *err);
