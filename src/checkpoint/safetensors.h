/* The safetensors format, with a checksum over the header's content and the data. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "storage/file.h"

enum { CHECKPOINT_FORMAT = 1, MAX_HEADER_BYTES = 32 << 20 };

#define FORMAT_KEY "fedavg_format"
#define CHECKSUM_KEY "crc32"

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

/* Produces elements of a tensor that has no data in memory. Borrowed until the next call. */
typedef const void *slice_source(void *context, const struct tensor *tensor, size_t first,
                                 size_t count, struct error *err);

enum { SLICE_ELEMENTS = 1 << 14 };

/* Sets the format and the checksum in the metadata, and writes. The data are the
 * tensors' own if `source` is NULL. */
bool safetensors_write(struct output *output, struct checkpoint *checkpoint, slice_source *source,
                       void *context, struct error *err);

/* Sets the format and the checksum without writing. */
bool safetensors_stamp(struct checkpoint *checkpoint, struct error *err);

/* Adds the file's size to `*bytes`, unless that is NULL. */
bool safetensors_publish(struct storage *storage, const char *name, struct checkpoint *checkpoint,
                         unsigned flags, uint64_t *bytes, struct error *err);
