#include "checkpoint/derived.h"

#include <stdlib.h>
#include <string.h>

bool blend_slice(struct blend blend, struct slice slice, double *values, struct error *err)
{
    double *other = slice_doubles(slice.count, err);
    bool read = other && tensor_decode(blend.plus, slice, values, err) &&
                tensor_decode(blend.minus, slice, other, err);
    for (size_t i = 0; read && i < slice.count; i++)
        values[i] = blend.factor * (values[i] == other[i] ? 0 : values[i] - other[i]);
    if (read && blend.start && (read = tensor_decode(blend.start, slice, other, err)))
        for (size_t i = 0; i < slice.count; i++)
            values[i] += other[i];
    free(other);
    return read;
}

bool blend_into(const struct tensor *to, struct blend blend, struct error *err)
{
    double *values = slice_doubles(to->count, err);
    bool done = values != NULL;
    for (struct slice slice = {0}; done && slice_next(to, &slice);)
        done = blend_slice(blend, slice, values, err) && tensor_encode(to, slice, values, err);
    free(values);
    return done;
}

struct derivation {
    struct backing backing;
    derive_function *compute;
    max_align_t context[];
};

static bool read_slice(void *context, const struct tensor *tensor, struct slice slice, void *into,
                       struct error *err)
{
    struct derivation *self = context;
    double *values = slice_doubles(slice.count, err);
    const bool computed = values && self->compute(self->context, tensor->place, slice, values, err);
    if (computed)
        dtype_encode(tensor->dtype, into, values, slice.count);
    free(values);
    return computed;
}

struct checkpoint *checkpoint_derive(const struct checkpoint *layout, derive_function *compute,
                                     const void *context, size_t size, struct error *err)
{
    struct checkpoint *view = checkpoint_outline(layout, err);
    struct derivation *self = view ? allocate(1, sizeof *self + size, err) : NULL;
    if (!self) {
        checkpoint_destroy(view);
        return NULL;
    }
    *self = (struct derivation){{read_slice, .context = self}, compute};
    memcpy(self->context, context, size);
    checkpoint_own(view, self, free);
    view->is_view = true;
    for (size_t i = 0; i < view->count; i++) {
        view->tensors[i].backing = &self->backing;
        view->tensors[i].place = i;
    }
    return view;
}
