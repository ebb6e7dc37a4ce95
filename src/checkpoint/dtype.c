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
static const struct dtype *const dtype_bf16 = &dtypes[5];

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

static double from_bits(uint64_t bits)
{
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static uint64_t to_bits(double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* A float narrower than 32 bits. Its conversions have no branch, and work on the high half of a
 * double, so that their loops are vectorised on any processor. */
struct narrow {
    int32_t sign_shift, mantissa_bits, first_special;
    int32_t lowest; /* The exponent of its smallest normal number, as a double would hold it. */
    int32_t last_infinity;
};

enum { HIGH_MANTISSA_BITS = 20, HIGH_INFINITY = 0x7ff00000, HIGH_NAN = 0x7ff80000 };

static struct narrow narrow_of(const struct dtype *dtype)
{
    const int32_t special = (int32_t)first_special(dtype);
    return (struct narrow){32 - (int32_t)dtype->bits, dtype->mantissa_bits, special,
                           1024 - exponent_bias(dtype), special - dtype->lacks_infinity};
}

static inline double power_of_two(int32_t exponent)
{
    return from_bits((uint64_t)(uint32_t)(exponent << HIGH_MANTISSA_BITS) << 32);
}

static inline double decode_narrow(struct narrow type, uint32_t bits)
{
    const uint32_t sign = bits << type.sign_shift & 0x80000000U;
    const int32_t magnitude = (int32_t)(bits & INT32_MAX >> type.sign_shift),
                  field = magnitude >> type.mantissa_bits, raised = field - (field > 0);
    const double value = (magnitude - (raised << type.mantissa_bits)) *
                         power_of_two(type.lowest + raised - type.mantissa_bits);
    const int32_t high = (int32_t)(to_bits(value) >> 32), /* The low half is zero. */
        special = magnitude > type.last_infinity ? HIGH_NAN : HIGH_INFINITY;
    const int32_t is_special = -(magnitude >= type.first_special);
    return from_bits((uint64_t)(sign | (uint32_t)((high & ~is_special) | (special & is_special)))
                     << 32);
}

static inline uint32_t encode_narrow(struct narrow type, double value)
{
    const uint64_t bits = to_bits(value);
    const int32_t high = (int32_t)(bits >> 32) & INT32_MAX, own = high >> HIGH_MANTISSA_BITS,
                  top = type.lowest + (type.first_special >> type.mantissa_bits);
    const int32_t raised = own > type.lowest ? own : type.lowest,
                  exponent = raised < top ? raised : top;
    /* The addition rounds away the bits that do not fit, and leaves the rest in the low half. A
     * mantissa that rounds up to the next power of two carries into the exponent by itself. */
    const uint32_t steps =
        (uint32_t)to_bits(fabs(value) + power_of_two(exponent + 52 - type.mantissa_bits));
    const int32_t rounded =
                      ((exponent - type.lowest) << type.mantissa_bits) + (int32_t)(steps & 0xffff),
                  magnitude = rounded < type.first_special ? rounded : type.first_special;
    const int32_t is_nan = -((high | ((uint32_t)bits != 0)) > HIGH_INFINITY),
                  overflows = -(own >= top);
    const int32_t chosen = (magnitude & ~overflows) | (type.first_special & overflows) | is_nan;
    return ((uint32_t)(bits >> 32) & 0x80000000U) >> type.sign_shift |
           (uint32_t)(chosen & INT32_MAX >> type.sign_shift);
}

/* It is the high half of a float. */
static double decode_bf16(uint32_t bits)
{
    float value;
    bits <<= 16;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static double decode_integer(const struct dtype *dtype, uint64_t bits)
{
    return dtype->kind == NUMBER_SIGNED
               ? (double)(int64_t)((bits ^ sign_bit(dtype)) - sign_bit(dtype))
               : (double)bits;
}

static void decode_all_narrow(const struct dtype *dtype, double *to, const void *from, size_t count)
{
    const struct narrow type = narrow_of(dtype);
    if (dtype == dtype_bf16)
        for (size_t i = 0; i < count; i++)
            to[i] = decode_bf16(((const uint16_t *)from)[i]);
    else if (dtype->bits == 16)
        for (size_t i = 0; i < count; i++)
            to[i] = decode_narrow(type, ((const uint16_t *)from)[i]);
    else
        for (size_t i = 0; i < count; i++)
            to[i] = decode_narrow(type, ((const uint8_t *)from)[i]);
}

static void encode_all_narrow(const struct dtype *dtype, void *to, const double *from, size_t count)
{
    const struct narrow type = narrow_of(dtype);
    if (dtype->bits == 16)
        for (size_t i = 0; i < count; i++)
            ((uint16_t *)to)[i] = (uint16_t)encode_narrow(type, from[i]);
    else
        for (size_t i = 0; i < count; i++)
            ((uint8_t *)to)[i] = (uint8_t)encode_narrow(type, from[i]);
}

void dtype_decode(const struct dtype *dtype, double *to, const void *from, size_t count)
{
    if (dtype == dtype_f32)
        for (size_t i = 0; i < count; i++)
            to[i] = ((const float *)from)[i];
    else if (dtype->kind != NUMBER_FLOAT)
        for (size_t i = 0; i < count; i++)
            to[i] = decode_integer(dtype, bits_at(dtype, from, i));
    else if (dtype->bits == 64)
        memcpy(to, from, count * sizeof *to);
    else
        decode_all_narrow(dtype, to, from, count);
}

void dtype_encode(const struct dtype *dtype, void *to, const double *from, size_t count)
{
    if (dtype == dtype_f32)
        for (size_t i = 0; i < count; i++)
            ((float *)to)[i] = (float)from[i];
    else if (dtype->bits == 64)
        memcpy(to, from, count * sizeof *from);
    else
        encode_all_narrow(dtype, to, from, count);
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
    else if (dtype->kind == NUMBER_FLOAT && dtype->bits == 16)
        for (size_t i = 0, special = first_special(dtype); i < count; i++)
            faults |= (((const uint16_t *)data)[i] & INT16_MAX) >= (int16_t)special;
    else if (dtype->kind == NUMBER_FLOAT)
        for (size_t i = 0; i < count; i++)
            faults |= (bits_at(dtype, data, i) & (sign_bit(dtype) - 1)) >= first_special(dtype);
    return !faults;
}
