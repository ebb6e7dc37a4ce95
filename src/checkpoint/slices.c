#include "checkpoint/slices.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

static void *place_of(const struct tensor *tensor, struct slice slice)
{
    return (char *)tensor->data + bytes_of(tensor, slice.first);
}

double *slice_doubles(size_t elements, struct error *err)
{
    return allocate_raw(min_size(elements, SLICE_ELEMENTS) * sizeof(double), err);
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

bool tensor_decode(const struct tensor *tensor, struct slice slice, double *values,
                   struct error *err)
{
    if (!tensor) {
        memset(values, 0, slice.count * sizeof *values);
        return true;
    }
    struct bytes room = {0};
    const void *data = tensor_view(tensor, slice, &room, err);
    if (data)
        dtype_decode(tensor->dtype, values, data, slice.count);
    free(room.data);
    return data != NULL;
}

bool tensor_encode(const struct tensor *tensor, struct slice slice, const double *values,
                   struct error *err)
{
    struct bytes room = {0};
    if (!tensor->data && !bytes_reserve(&room, bytes_of(tensor, slice.count), err))
        return false;
    dtype_encode(tensor->dtype, tensor->data ? place_of(tensor, slice) : room.data, values,
                 slice.count);
    const bool written = tensor->data || tensor_write(tensor, slice, room.data, err);
    free(room.data);
    return written;
}

bool tensor_copy(const struct tensor *to, const struct tensor *from, struct error *err)
{
    assert(to->bytes == from->bytes);
    struct bytes room = {0};
    bool copied = true;
    for (struct slice slice = {0}; copied && slice_next(from, &slice);) {
        const void *data = to->data ? NULL : tensor_view(from, slice, &room, err);
        copied = to->data ? tensor_read(from, slice, place_of(to, slice), err)
                          : data && tensor_write(to, slice, data, err);
    }
    free(room.data);
    return copied;
}

bool tensors_equal(const struct tensor *first, const struct tensor *second, bool *equal,
                   struct error *err)
{
    struct bytes rooms[2] = {0};
    bool read = true;
    *equal = true;
    for (struct slice slice = {0}; *equal && slice_next(first, &slice);) {
        const void *a = tensor_view(first, slice, &rooms[0], err),
                   *b = a ? tensor_view(second, slice, &rooms[1], err) : NULL;
        read = b != NULL;
        *equal = read && memcmp(a, b, bytes_of(first, slice.count)) == 0;
    }
    free(rooms[0].data);
    free(rooms[1].data);
    return read;
}

bool checkpoint_find_difference(const struct checkpoint *first, const struct checkpoint *second,
                                const struct tensor **differing, struct error *err)
{
    bool equal = true;
    *differing = NULL;
    for (size_t i = 0; equal && i < first->count; i++) {
        if (!tensors_equal(&first->tensors[i], &second->tensors[i], &equal, err))
            return false;
        *differing = equal ? NULL : &first->tensors[i];
    }
    return true;
}

bool checkpoint_copy(const struct checkpoint *to, const struct checkpoint *from, struct error *err)
{
    assert(to->count == from->count);
    for (size_t i = 0; i < to->count; i++)
        if (!tensor_copy(&to->tensors[i], &from->tensors[i], err))
            return false;
    return true;
}

static bool read_zeros(void *unused, const struct tensor *tensor, struct slice slice, void *into,
                       struct error *err)
{
    (void)unused;
    (void)err;
    memset(into, 0, bytes_of(tensor, slice.count));
    return true;
}

bool checkpoint_zero(struct checkpoint *checkpoint, struct error *err)
{
    static const struct backing zeros = {read_zeros};
    const bool has_room = !is_outline(checkpoint);
    if (!has_room)
        checkpoint_own(checkpoint, NULL, NULL);
    for (size_t i = 0; i < checkpoint->count; i++) {
        struct tensor *tensor = &checkpoint->tensors[i], zero = *tensor;
        zero.data = NULL;
        zero.backing = &zeros;
        if (!has_room)
            *tensor = zero;
        else if (!tensor_copy(tensor, &zero, err))
            return false;
    }
    return true;
}

void checkpoint_move_backing(struct checkpoint *to, struct checkpoint *from)
{
    checkpoint_own(to, from->owned, from->release);
    from->owned = NULL;
    for (size_t i = 0; i < to->count; i++) {
        tensor_share(&to->tensors[i], &from->tensors[i]);
        from->tensors[i].backing = NULL;
    }
}

bool slice_check_finite(const struct tensor *tensor, const void *data, size_t count,
                        struct error *err)
{
    return tensor->role == ROLE_UNBOUNDED || dtype_all_finite(tensor->dtype, data, count) ||
           fail_damaged(err, "tensor %s holds a NaN or an infinity", tensor->name);
}

bool checkpoint_scan(const struct checkpoint *checkpoint, slice_visitor *visit, void *context,
                     struct error *err)
{
    struct bytes room = {0};
    bool going = true;
    for (size_t i = 0; i < checkpoint->count; i++) {
        const struct tensor *tensor = &checkpoint->tensors[i];
        for (struct slice slice = {0}; going && slice_next(tensor, &slice);) {
            const void *data = tensor_view(tensor, slice, &room, err);
            going = data && visit(context, tensor, data, slice.count, err);
        }
    }
    free(room.data);
    return going;
}

static bool check_slice(void *unused, const struct tensor *tensor, const void *data, size_t count,
                        struct error *err)
{
    (void)unused;
    return slice_check_finite(tensor, data, count, err);
}

bool checkpoint_check_finite(const struct checkpoint *checkpoint, struct error *err)
{
    return checkpoint_scan(checkpoint, check_slice, NULL, err);
}
