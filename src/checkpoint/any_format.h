/* Checkpoints at the user's own paths, in either format, whole or as the index of their shards. */
#pragma once

#include "checkpoint/stored.h"

/* The format is told by content. A .pth file is held in memory, and so are shards. The first leaves
 * checkpoint_verify() to the caller. */
struct checkpoint *checkpoint_open_any(struct storage *storage, const char *name,
                                       struct error *err);
struct checkpoint *checkpoint_open_verified(struct storage *storage, const char *name,
                                            struct error *err);

struct checkpoint *checkpoint_load(const char *path, struct error *err);

/* PyTorch's format if the path ends in .pth or .pt, else safetensors. Replaces the file whole. */
bool checkpoint_save(const char *path, struct checkpoint *checkpoint, struct error *err);

/* Fails if writing `output` would replace the checkpoint `input`, or one of its shards. */
bool refuse_overwrite(const char *input, const char *output, struct error *err);

bool names_pth_file(const char *path);
