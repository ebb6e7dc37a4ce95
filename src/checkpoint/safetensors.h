/* The safetensors format, with a checksum over the header's content and the data. */
#pragma once

#include "checkpoint/checksum.h"
#include "checkpoint/slices.h"
#include "storage/file.h"

enum { CHECKPOINT_FORMAT = 1, MAX_HEADER_BYTES = 32 << 20 };

#define FORMAT_KEY "fedavg_format"

/* Whether the file claims to be ours, and so to have a checksum. */
bool safetensors_is_stamped(const struct checkpoint *header);

/* Holds a stamped header against the checksum of its file, and its format against ours. */
bool safetensors_check_stamp(const struct input *input, const struct checkpoint *header,
                             uint32_t checksum, struct error *err);

/* Tensors without data, after checking that they tile the file exactly. */
struct checkpoint *safetensors_read_header(const struct input *input, struct error *err);

/* Reads data and metadata into `into`, which is `header` itself or has its layout, and checks the
 * checksum if there is one. With NULL it only checks, in bounded memory. */
bool safetensors_read_data(const struct input *input, const struct checkpoint *header,
                           struct checkpoint *into, struct error *err);

struct checkpoint *safetensors_read(const struct input *input, struct error *err);

/* Opens, reads the header alone, and closes. */
struct checkpoint *safetensors_peek(struct storage *storage, const char *name, struct error *err);

/* Loads a file that must have the layout of `into`. */
bool safetensors_load_into(struct storage *storage, const char *name, struct checkpoint *into,
                           struct error *err);

/* Sets the format and the checksum in the metadata, and writes. */
bool safetensors_write(struct output *output, struct checkpoint *checkpoint, struct error *err);

/* The same for data that are made on the way. It must not move while it is in use. */
struct safetensors_writer {
    struct output *output;
    struct checkpoint *checkpoint;
    struct backing backing;
    uint64_t start, *offsets;
    struct tensor_checksum *checksums;
};

/* Backs the checkpoint's tensors, which have no data, with the file: write each from its start to
 * its end. Meanwhile the metadata may change, but not its length. End it whether this succeeds or
 * not; that is false unless `written`, and accepts one that is all zeros. */
bool safetensors_begin(struct safetensors_writer *writer, struct output *output,
                       struct checkpoint *checkpoint, struct error *err);
bool safetensors_end(struct safetensors_writer *writer, bool written, struct error *err);

/* Sets the format and the checksum without writing. */
bool safetensors_stamp(struct checkpoint *checkpoint, struct error *err);

/* Adds the file's size to `*bytes`, unless that is NULL. */
bool safetensors_publish(struct storage *storage, const char *name, struct checkpoint *checkpoint,
                         unsigned flags, uint64_t *bytes, struct error *err);
