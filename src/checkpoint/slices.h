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

/* Room for a slice of so many elements, not zeroed. Release with free(). */
double *slice_doubles(size_t elements, struct error *err);

bool tensor_read(const struct tensor *tensor, struct slice slice, void *into, struct error *err);
bool tensor_write(const struct tensor *tensor, struct slice slice, const void *from,
                  struct error *err);

/* The slice where it lies, or else a copy in `room`. */
const void *tensor_view(const struct tensor *tensor, struct slice slice, struct bytes *room,
                        struct error *err);

/* A slice of floats as doubles. Reading a NULL tensor gives zeros. */
bool tensor_decode(const struct tensor *tensor, struct slice slice, double *values,
                   struct error *err);
bool tensor_encode(const struct tensor *tensor, struct slice slice, const double *values,
                   struct error *err);

/* Whether it has no room for data. It may still be read from a file. */
static inline bool is_outline(const struct checkpoint *checkpoint)
{
    const struct tensor *first = checkpoint->tensors;
    return checkpoint->count > 0 && !first->data && !(first->backing && first->backing->write);
}

/* An outline then reads as zeros. */
bool checkpoint_zero(struct checkpoint *checkpoint, struct error *err);

/* Hands what backs one outline over to another. */
void checkpoint_move_backing(struct checkpoint *to, struct checkpoint *from);

/* Between tensors, or checkpoints, of the same layout. */
bool tensor_copy(const struct tensor *to, const struct tensor *from, struct error *err);
bool tensors_equal(const struct tensor *first, const struct tensor *second, bool *equal,
                   struct error *err);
/* Gives the first tensor whose bits differ, or NULL. */
bool checkpoint_find_difference(const struct checkpoint *first, const struct checkpoint *second,
                                const struct tensor **differing, struct error *err);
bool checkpoint_copy(const struct checkpoint *to, const struct checkpoint *from, struct error *err);

/* Shows each slice of each tensor in turn. */
typedef bool slice_visitor(void *context, const struct tensor *, const void *data, size_t count,
                           struct error *);
bool checkpoint_scan(const struct checkpoint *checkpoint, slice_visitor *visit, void *context,
                     struct error *err);

/* These fail as ERROR_DAMAGED, naming the tensor that holds a NaN or an infinity. */
bool slice_check_finite(const struct tensor *tensor, const void *data, size_t count,
                        struct error *err);
bool checkpoint_check_finite(const struct checkpoint *checkpoint, struct error *err);
