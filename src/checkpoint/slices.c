#include "checkpoint/slices.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

static void *place_of(const struct tensor *tensor, struct slice slice)
{
    return (char *)tensor->data + bytes_of(tensor, slice.first);
}

bool tensor_read(const struct tensor *tensor, struct slice slice, void *into, struct error *err)
{
    if (!tensor->data)
        return tensor->backing->read(tensor->backing->context, tensor, slice, into, err);
    memcpy(into, place_of(tensor, slice), bytes_of(tensor, slice.count));
    return true;
}

bool tensor_write(const struct tensor *tensor, struct slice slice, const void *from,
                  struct error *err)
{
    if (!tensor->data)
        return tensor->backing->write(tensor->backing->context, tensor, slice, from, err);
    memcpy(place_of(tensor, slice), from, bytes_of(tensor, slice.count));
    return true;
}

const void *tensor_view(const struct tensor *tensor, struct slice slice, struct bytes *room,
                        struct error *err)
{
    if (tensor->data)
        return place_of(tensor, slice);
    return bytes_reserve(room, bytes_of(tensor, slice.count), err) &&
                   tensor_read(tensor, slice, room->data, err)
               ? room->data
               : NULL;
}

static bool copy_slice(const struct tensor *to, const struct tensor *from, struct slice slice,
                       struct bytes *room, struct error *err)
{
    if (to->data)
        return tensor_read(from, slice, place_of(to, slice), err);
    const void *data = tensor_view(from, slice, room, err);
    return data && tensor_write(to, slice, data, err);
}

bool tensor_copy(const struct tensor *to, const struct tensor *from, struct bytes *room,
                 struct error *err)
{
    assert(to->bytes == from->bytes);
    for (struct slice slice = {0}; slice_next(from, &slice);)
        if (!copy_slice(to, from, slice, room, err))
            return false;
    return true;
}

bool checkpoint_copy(const struct checkpoint *to, const struct checkpoint *from, struct error *err)
{
    assert(to->count == from->count);
    struct bytes room = {0};
    bool copied = true;
    for (size_t i = 0; copied && i < to->count; i++)
        copied = tensor_copy(&to->tensors[i], &from->tensors[i], &room, err);
    free(room.data);
    return copied;
}

bool slice_check_finite(const struct tensor *tensor, const void *data, size_t count,
                        struct error *err)
{
    return tensor->role == ROLE_UNBOUNDED || dtype_all_finite(tensor->dtype, data, count) ||
           fail_damaged(err, "tensor %s holds a NaN or an infinity", tensor->name);
}

bool checkpoint_check_finite(const struct checkpoint *checkpoint, struct error *err)
{
    struct bytes room = {0};
    bool finite = true;
    for (size_t i = 0; i < checkpoint->count; i++) {
        const struct tensor *tensor = &checkpoint->tensors[i];
        for (struct slice slice = {0}; finite && slice_next(tensor, &slice);) {
            const void *data = tensor_view(tensor, slice, &room, err);
            finite = data && slice_check_finite(tensor, data, slice.count, err);
        }
    }
    free(room.data);
    return finite;
}
