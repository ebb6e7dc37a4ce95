#include "checkpoint/compare.h"

#include <stdlib.h>
#include <string.h>

#include "checkpoint/slices.h"

enum { PIECE = 1024, LANES = 8 };

void compare_slices(struct comparison *comparison, const struct dtype *first_type,
                    const void *first, const struct dtype *second_type, const void *second,
                    size_t count)
{
    struct comparison sums = *comparison;
    for (size_t at = 0; at < count; at += PIECE) {
        double a[PIECE], b[PIECE];
        size_t size = min_size(PIECE, count - at);
        dtype_decode(first_type, a, (const char *)first + at * (first_type->bits / 8), size);
        dtype_decode(second_type, b, (const char *)second + at * (second_type->bits / 8), size);
        for (size_t i = 0; i < size; i++) {
            double difference =
                a[i] == b[i] || (isnan(a[i]) && isnan(b[i])) ? 0 : fabs(a[i] - b[i]);
            if (!(difference <= sums.largest_difference))
                sums.largest_difference = isnan(difference) ? INFINITY : difference;
            sums.difference_squares += difference * difference;
            sums.first_squares += a[i] * a[i];
            sums.second_squares += b[i] * b[i];
            sums.products += a[i] * b[i];
        }
    }
    *comparison = sums;
}

/* The differences of up to PIECE floats, padded with zeros to whole lanes. */
static size_t subtract(const struct dtype *from_type, const void *from, const struct dtype *to_type,
                       const void *to, size_t count, float *changes)
{
    if (from_type == dtype_f32 && to_type == dtype_f32) {
        for (size_t i = 0; i < count; i++)
            changes[i] = ((const float *)to)[i] - ((const float *)from)[i];
    } else {
        double a[PIECE], b[PIECE];
        dtype_decode(from_type, a, from, count);
        dtype_decode(to_type, b, to, count);
        for (size_t i = 0; i < count; i++)
            changes[i] = (float)(b[i] - a[i]);
    }
    while (count % LANES != 0)
        changes[count++] = 0;
    return count;
}

/* The bits of floats without a sign are in their order, NaN last, and a maximum of integers is
 * vectorised. */
static void take_largest(double *largest, const float *changes, size_t count)
{
    float value = (float)*largest;
    int32_t most, bits;
    memcpy(&most, &value, sizeof most);
    for (size_t i = 0; i < count; i++) {
        memcpy(&bits, &changes[i], sizeof bits);
        most = (bits & INT32_MAX) > most ? bits & INT32_MAX : most;
    }
    memcpy(&value, &most, sizeof value);
    *largest = value;
}

static void add_squares(double *sum, const float *changes, size_t count)
{
    double lanes[LANES] = {0};
    for (size_t at = 0; at < count; at += LANES)
        for (size_t i = 0; i < LANES; i++)
            lanes[i] += (double)changes[at + i] * changes[at + i];
    for (size_t i = 0; i < LANES; i++)
        *sum += lanes[i];
}

/* Takes `result` through the changes of each tensor with this role. A NULL `to` stands for zeros.
 */
static bool fold_changes(const struct checkpoint *from, const struct checkpoint *to,
                         enum tensor_role role, void (*fold)(double *, const float *, size_t),
                         double *result, struct error *err)
{
    static const float zeros[PIECE];
    struct bytes rooms[2] = {0};
    bool read = true;
    *result = 0;
    for (size_t i = 0; i < from->count; i++) {
        const struct tensor *tensor = &from->tensors[i], *other = to ? &to->tensors[i] : NULL;
        for (struct slice slice = {0};
             read && tensor->role == role && slice_next(tensor, &slice);) {
            const char *a = tensor_view(tensor, slice, &rooms[0], err),
                       *b = a && other ? tensor_view(other, slice, &rooms[1], err) : a;
            read = b != NULL;
            for (size_t at = 0; read && at < slice.count; at += PIECE) {
                float changes[PIECE];
                fold(result, changes,
                     subtract(tensor->dtype, a + bytes_of(tensor, at),
                              other ? other->dtype : dtype_f32,
                              other ? b + bytes_of(other, at) : (const char *)zeros,
                              min_size(PIECE, slice.count - at), changes));
            }
        }
    }
    free(rooms[0].data);
    free(rooms[1].data);
    return read;
}

bool largest_change(const struct checkpoint *from, const struct checkpoint *to,
                    struct extremes *change, struct error *err)
{
    return fold_changes(from, to, ROLE_PARAMETER, take_largest, &change->parameter, err) &&
           fold_changes(from, to, ROLE_STATISTIC, take_largest, &change->statistic, err);
}

bool largest_values(const struct checkpoint *model, struct extremes *values, struct error *err)
{
    return largest_change(model, NULL, values, err);
}

bool parameter_distance(const struct checkpoint *from, const struct checkpoint *to,
                        double *distance, struct error *err)
{
    const bool read = fold_changes(from, to, ROLE_PARAMETER, add_squares, distance, err);
    *distance = sqrt(*distance);
    return read;
}
