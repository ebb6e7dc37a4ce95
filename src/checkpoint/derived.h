/* Tensors that are computed from others, a slice at a time. */
#pragma once

#include "checkpoint/slices.h"

/* start + factor * (plus - minus), in double precision. A NULL tensor stands for zeros, and an
 * infinity less itself is 0. */
struct blend {
    const struct tensor *start;
    double factor;
    const struct tensor *plus, *minus;
};

bool blend_slice(struct blend blend, struct slice slice, double *values, struct error *err);

/* `to` may be one of its terms. */
bool blend_into(const struct tensor *to, struct blend blend, struct error *err);

/* Gives a slice of the tensor with this index. */
typedef bool derive_function(void *context, size_t index, struct slice, double *values,
                             struct error *);

/* A view, laid out as `layout`, whose tensors are computed as they are read. It copies the context.
 * Integers cannot be computed: point those at their data with tensor_share(). */
struct checkpoint *checkpoint_derive(const struct checkpoint *layout, derive_function *compute,
                                     const void *context, size_t size, struct error *err);
