/* Checkpoints at the user's own paths, in either format, whole or as the index of their shards. */
#pragma once

#include "checkpoint/safetensors.h"

/* A checked file whose tensors are read a slice at a time. A .pth file is held in memory, and so
 * are shards. */
struct stored {
    struct checkpoint *checkpoint;
    struct input input;
    bool has_checksum;
    bool unchecked;    /* Until stored_check(). */
    uint32_t checksum; /* Of what has been read meanwhile. */
};

/* The format is told by content. Close whether this succeeds or not. */
bool stored_open(struct stored *stored, struct storage *storage, const char *name,
                 struct error *err);
/* The two halves of stored_open(). If every tensor is read between them, once and in order, the
 * check needs no reading of its own. */
bool stored_open_unchecked(struct stored *stored, struct storage *storage, const char *name,
                           struct error *err);
bool stored_check(struct stored *stored, struct error *err);

bool stored_read(struct stored *stored, const struct tensor *tensor, size_t first, size_t count,
                 void *into, struct error *err);
void stored_close(struct stored *stored);

struct checkpoint *checkpoint_load(const char *path, struct error *err);

/* PyTorch's format if the path ends in .pth or .pt, else safetensors. Replaces the file whole. */
bool checkpoint_save(const char *path, struct checkpoint *checkpoint, struct error *err);

/* Fails if writing `output` would replace the checkpoint `input`, or one of its shards. */
bool refuse_overwrite(const char *input, const char *output, struct error *err);

bool names_pth_file(const char *path);
