#include "checkpoint/compare.h"

enum { PIECE = 1024 };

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

double parameter_distance(const struct checkpoint *first, const struct checkpoint *second)
{
    struct comparison comparison = {0};
    for (size_t i = 0; i < first->count; i++) {
        const struct tensor *a = &first->tensors[i], *b = &second->tensors[i];
        if (a->role == ROLE_PARAMETER)
            compare_slices(&comparison, a->dtype, a->data, b->dtype, b->data, a->count);
    }
    return sqrt(comparison.difference_squares);
}
