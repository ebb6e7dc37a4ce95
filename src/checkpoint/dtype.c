#include "checkpoint/dtype.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"

static const struct dtype dtypes[] = {
    {"F32", "FloatStorage", "float32", 32, NUMBER_FLOAT},
    {"I64", "LongStorage", "int64", 64, NUMBER_SIGNED},
    {"U8", "ByteStorage", "uint8", 8, NUMBER_UNSIGNED},
    {"F64", "DoubleStorage", "float64", 64, NUMBER_FLOAT},
    {"F16", "HalfStorage", "float16", 16, NUMBER_FLOAT, 10},
    {"BF16", "BFloat16Storage", "bfloat16", 16, NUMBER_FLOAT, 7},
    {"F8_E5M2", NULL, "float8_e5m2", 8, NUMBER_FLOAT, 2},
    {"F8_E4M3", NULL, "float8_e4m3fn", 8, NUMBER_FLOAT, 3, .lacks_infinity = true},
    {"I32", "IntStorage", "int32", 32, NUMBER_SIGNED},
    {"I16", "ShortStorage", "int16", 16, NUMBER_SIGNED},
    {"I8", "CharStorage", "int8", 8, NUMBER_SIGNED},
    {"U64", NULL, "uint64", 64, NUMBER_UNSIGNED},
    {"U32", NULL, "uint32", 32, NUMBER_UNSIGNED},
    {"U16", NULL, "uint16", 16, NUMBER_UNSIGNED},
    {"BOOL", "BoolStorage", "bool", 8, NUMBER_UNSIGNED},
    {"C64", "ComplexFloatStorage", "complex64", 64, NUMBER_OPAQUE},
    {"F8_E8M0", NULL, "float8_e8m0fnu", 8, NUMBER_OPAQUE},
    {"F8_E4M3FNUZ", NULL, "float8_e4m3fnuz", 8, NUMBER_OPAQUE},
    {"F8_E5M2FNUZ", NULL, "float8_e5m2fnuz", 8, NUMBER_OPAQUE},
    {"F6_E2M3", NULL, NULL, 6, NUMBER_OPAQUE},
    {"F6_E3M2", NULL, NULL, 6, NUMBER_OPAQUE},
    {"F4", NULL, NULL, 4, NUMBER_OPAQUE},
};

const struct dtype *const dtype_f32 = &dtypes[0], *const dtype_i64 = &dtypes[1];

const struct dtype *dtype_named(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(dtypes); i++)
        if (strcmp(dtypes[i].name, name) == 0)
            return &dtypes[i];
    return NULL;
}

const struct dtype *dtype_of_torch(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(dtypes); i++)
        if ((dtypes[i].storage && strcmp(dtypes[i].storage, name) == 0) ||
            (dtypes[i].torch && strcmp(dtypes[i].torch, name) == 0))
            return &dtypes[i];
    return NULL;
}

static uint64_t bits_at(const struct dtype *dtype, const void *data, size_t index)
{
    return read_little_endian((const uint8_t *)data + index * (dtype->bits / 8), dtype->bits / 8);
}

static uint64_t sign_bit(const struct dtype *dtype)
{
    return (uint64_t)1 << (dtype->bits - 1);
}

static int exponent_bias(const struct dtype *dtype)
{
    return (1 << ((int)dtype->bits - dtype->mantissa_bits - 2)) - 1;
}

/* The lowest magnitude, as bits, that is not a finite number. */
static uint64_t first_special(const struct dtype *dtype)
{
    return sign_bit(dtype) - (dtype->lacks_infinity ? 1 : (uint64_t)1 << dtype->mantissa_bits);
}

static double decode_narrow(const struct dtype *dtype, uint64_t bits)
{
    const uint64_t magnitude = bits & (sign_bit(dtype) - 1), one = 1U << dtype->mantissa_bits;
    const int exponent = (int)(magnitude >> dtype->mantissa_bits);
    double value =
        ldexp((double)(exponent > 0 ? one + magnitude % one : magnitude),
              (exponent > 0 ? exponent : 1) - exponent_bias(dtype) - dtype->mantissa_bits);
    if (magnitude >= first_special(dtype))
        value = magnitude == first_special(dtype) && !dtype->lacks_infinity ? INFINITY : NAN;
    return bits & sign_bit(dtype) ? -value : value;
}

static uint64_t encode_narrow(const struct dtype *dtype, double value)
{
    const uint64_t sign = signbit(value) ? sign_bit(dtype) : 0;
    if (!isfinite(value))
        return sign | (isnan(value) ? sign_bit(dtype) - 1 : first_special(dtype));
    const int lowest = 1 - exponent_bias(dtype);
    const int exponent = value != 0 && ilogb(value) > lowest ? ilogb(value) : lowest;
    /* A mantissa that rounds up to the next power of two carries into the exponent by itself. */
    uint64_t steps = (uint64_t)nearbyint(ldexp(fabs(value), dtype->mantissa_bits - exponent));
    uint64_t magnitude = ((uint64_t)(exponent - lowest) << dtype->mantissa_bits) + steps;
    return sign | min_size(magnitude, first_special(dtype));
}

static double decode_one(const struct dtype *dtype, uint64_t bits)
{
    switch (dtype->kind) {
    case NUMBER_FLOAT:
        return decode_narrow(dtype, bits);
    case NUMBER_SIGNED:
        return (double)(int64_t)((bits ^ sign_bit(dtype)) - sign_bit(dtype));
    default:
        return (double)bits;
    }
}

void dtype_decode(const struct dtype *dtype, double *to, const void *from, size_t count)
{
    if (dtype == dtype_f32)
        for (size_t i = 0; i < count; i++)
            to[i] = ((const float *)from)[i];
    else if (dtype->kind == NUMBER_FLOAT && dtype->bits == 64)
        memcpy(to, from, count * sizeof *to);
    else
        for (size_t i = 0; i < count; i++)
            to[i] = decode_one(dtype, bits_at(dtype, from, i));
}

void dtype_encode(const struct dtype *dtype, void *to, const double *from, size_t count)
{
    const size_t size = dtype->bits / 8;
    if (dtype == dtype_f32)
        for (size_t i = 0; i < count; i++)
            ((float *)to)[i] = (float)from[i];
    else if (dtype->bits == 64)
        memcpy(to, from, count * size);
    else
        for (size_t i = 0; i < count; i++)
            write_little_endian((uint8_t *)to + i * size, size, encode_narrow(dtype, from[i]));
}

void dtype_maximum(const struct dtype *dtype, void *into, const void *other, size_t count)
{
    /* With the sign bit flipped, signed integers compare as unsigned ones. */
    const uint64_t flip = dtype->kind == NUMBER_SIGNED ? sign_bit(dtype) : 0;
    const size_t size = dtype->bits / 8;
    for (size_t i = 0; i < count; i++)
        if ((bits_at(dtype, other, i) ^ flip) > (bits_at(dtype, into, i) ^ flip))
            write_little_endian((uint8_t *)into + i * size, size, bits_at(dtype, other, i));
}

bool dtype_negate(const struct dtype *dtype, void *data, size_t count)
{
    if (dtype == dtype_named("C64"))
        return dtype_negate(dtype_f32, data, 2 * count);
    if (dtype->kind == NUMBER_OPAQUE || dtype == dtype_named("BOOL"))
        return false;
    const size_t size = dtype->bits / 8;
    for (size_t i = 0; i < count; i++) {
        const uint64_t bits = bits_at(dtype, data, i);
        write_little_endian((uint8_t *)data + i * size, size,
                            dtype->kind == NUMBER_FLOAT ? bits ^ sign_bit(dtype) : -bits);
    }
    return true;
}

void dtype_conjugate(const struct dtype *dtype, void *data, size_t count)
{
    if (dtype == dtype_named("C64"))
        for (size_t i = 0; i < count; i++)
            ((float *)data)[2 * i + 1] = -((float *)data)[2 * i + 1];
}

bool dtype_all_finite(const struct dtype *dtype, const void *data, size_t count)
{
    int faults = 0; /* Without an early exit, the loops can be vectorised. */
    if (dtype == dtype_f32)
        for (size_t i = 0; i < count; i++)
            faults |= !isfinite(((const float *)data)[i]);
    else if (dtype->kind == NUMBER_FLOAT && dtype->bits == 64)
        for (size_t i = 0; i < count; i++)
            faults |= !isfinite(((const double *)data)[i]);
    else if (dtype->kind == NUMBER_FLOAT)
        for (size_t i = 0; i < count; i++)
            faults |= (bits_at(dtype, data, i) & (sign_bit(dtype) - 1)) >= first_special(dtype);
    return !faults;
}
