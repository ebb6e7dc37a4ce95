/* The types that a tensor's elements can have. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tensors are stored little-endian");

struct dtype {
    const char *name;    /* As safetensors spells it. */
    const char *storage; /* PyTorch's storage class, or NULL. */
    const char *torch;   /* PyTorch's name, after "torch.", or NULL. */
    size_t bits;
    enum { NUMBER_FLOAT, NUMBER_SIGNED, NUMBER_UNSIGNED, NUMBER_OPAQUE } kind;
    int mantissa_bits;   /* Of a float narrower than 32 bits. */
    bool lacks_infinity; /* Its top exponent holds ordinary numbers, and one NaN. */
};

extern const struct dtype *const dtype_f32, *const dtype_i64;

const struct dtype *dtype_named(const char *name); /* NULL if unknown. */

/* By PyTorch's name for it or for its storage class. NULL if unknown. */
const struct dtype *dtype_of_torch(const char *name);

/* Opaque types (complex numbers, and floats narrower than a byte) can only be copied. */
void dtype_decode(const struct dtype *dtype, double *to, const void *from, size_t count);

/* For floats only. Rounds to the nearest, ties to even. */
void dtype_encode(const struct dtype *dtype, void *to, const double *from, size_t count);

/* For integers only: into[i] = the larger of into[i] and other[i], exactly. */
void dtype_maximum(const struct dtype *dtype, void *into, const void *other, size_t count);

/* False for a type that has no such operation. Conjugating changes only complex numbers. */
bool dtype_negate(const struct dtype *dtype, void *data, size_t count);
void dtype_conjugate(const struct dtype *dtype, void *data, size_t count);

bool dtype_all_finite(const struct dtype *dtype, const void *data, size_t count);
