/* A tensor's data a slice at a time, so that it need not be in memory. */
#pragma once

#include "checkpoint/checkpoint.h"

/* Few enough that a slice and its sums stay in the cache. */
enum { SLICE_ELEMENTS = 1 << 16 };

struct slice {
    size_t first, count;
};

/* Stands in for the data of tensors that are in a file, or on the caller's device. */
struct backing {
    bool (*read)(void *context, const struct tensor *, struct slice, void *into, struct error *);
    bool (*write)(void *context, const struct tensor *, struct slice, const void *from,
                  struct error *);
    void *context;
};

/* Moves on a slice that starts as {0}. False after the last. */
static inline bool slice_next(const struct tensor *tensor, struct slice *slice)
{
    slice->first += slice->count;
    slice->count = min_size(SLICE_ELEMENTS, tensor->count - slice->first);
    return slice->count > 0;
}

static inline size_t bytes_of(const struct tensor *tensor, size_t elements)
{
    return elements * tensor->dtype->bits / 8;
}

bool tensor_read(const struct tensor *tensor, struct slice slice, void *into, struct error *err);
bool tensor_write(const struct tensor *tensor, struct slice slice, const void *from,
                  struct error *err);

/* The slice where it lies, or else a copy in `room`. */
const void *tensor_view(const struct tensor *tensor, struct slice slice, struct bytes *room,
                        struct error *err);

/* Between tensors, or checkpoints, of the same layout. */
bool tensor_copy(const struct tensor *to, const struct tensor *from, struct bytes *room,
                 struct error *err);
bool checkpoint_copy(const struct checkpoint *to, const struct checkpoint *from, struct error *err);

/* These fail as ERROR_DAMAGED, naming the tensor that holds a NaN or an infinity. */
bool slice_check_finite(const struct tensor *tensor, const void *data, size_t count,
                        struct error *err);
bool checkpoint_check_finite(const struct checkpoint *checkpoint, struct error *err);
