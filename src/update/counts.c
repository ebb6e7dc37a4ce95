#include "update/counts.h"

#include <string.h>

/* The fractions of a hundred members still add up exactly, and so do whole parts below this. */
#define FRACTIONS 0x1p46

struct checkpoint *counts_create(json_t *lengths, struct error *err)
{
    enum { MAX_COUNTS = 1 << 28 };
    struct checkpoint *counts = checkpoint_create(err);
    const char *name;
    const json_t *value;
    size_t total = 0;
    bool added = counts != NULL;
    json_object_foreach (lengths, name, value) {
        const size_t length = (size_t)json_integer_value(value);
        total = size_sum(total, length);
        added =
            added &&
            (total <= MAX_COUNTS || fail(err, "an update has more than %d counts", MAX_COUNTS)) &&
            checkpoint_add(counts, "", name, dtype_named("F64"), 1, &length, err);
    }
    return checkpoint_keep_if(counts, added && checkpoint_allocate(counts, err));
}

bool counts_list(struct checkpoint *file, const struct checkpoint *counts, struct error *err)
{
    if (!counts)
        return true;
    json_t *lengths = json_object();
    bool listed = true;
    for (size_t i = 0; i < counts->count; i++)
        listed &= json_object_set_new(lengths, counts->tensors[i].name,
                                      json_integer((json_int_t)counts->tensors[i].count)) == 0;
    listed = listed ? checkpoint_set_json(file, COUNTS_KEY, lengths, err) : fail_memory(err);
    json_decref(lengths);
    return listed;
}

struct checkpoint *counts_room(const struct checkpoint *file, struct error *err)
{
    json_t *lengths;
    struct checkpoint *counts =
        checkpoint_get_json(file, COUNTS_KEY, &lengths, err) ? counts_create(lengths, err) : NULL;
    json_decref(lengths);
    return counts;
}

double *counts_add_zeros(struct checkpoint *counts, const char *name, size_t length,
                         struct error *err)
{
    return checkpoint_add(counts, "", name, dtype_named("F64"), 1, &length, err) &&
                   checkpoint_allocate(counts, err)
               ? checkpoint_find(counts, name)->data
               : NULL;
}

bool counts_add(struct checkpoint *total, const struct checkpoint *term, struct error *err)
{
    for (size_t index = 0; index < term->count; index++) {
        const struct tensor *from = &term->tensors[index];
        if (!checkpoint_find(total, from->name) &&
            !counts_add_zeros(total, from->name, from->count, err))
            return false;
        const struct tensor *to = checkpoint_find(total, from->name);
        if (to->count != from->count)
            return fail(err, "the clients have sent %s in two sizes", from->name);
        for (size_t i = 0; i < to->count; i++)
            ((double *)to->data)[i] += ((const double *)from->data)[i];
    }
    return true;
}

bool messages_split(struct checkpoint *counts, const struct checkpoint *messages, struct error *err)
{
    for (size_t index = 0; index < messages->count; index++) {
        const struct tensor *from = &messages->tensors[index];
        double *wholes = counts_add_zeros(counts, from->name, 2 * from->count, err);
        if (!wholes)
            return false;
        const double *values = from->data;
        double *fractions = wholes + from->count;
        for (size_t i = 0; i < from->count; i++) {
            if (fabs(values[i]) >= FRACTIONS)
                return fail(err, "%s holds %g, and secure_aggregation takes less than %g",
                            from->name, values[i], FRACTIONS);
            wholes[i] = rint(values[i]);
            fractions[i] = rint((values[i] - wholes[i]) * FRACTIONS);
        }
    }
    return true;
}

void messages_join(struct checkpoint *counts)
{
    for (size_t index = 0; index < counts->count; index++) {
        struct tensor *each = &counts->tensors[index];
        if (!starts_with(each->name, MESSAGE_PREFIX))
            continue;
        double *values = each->data;
        each->shape[0] = each->count /= 2;
        each->bytes = each->count * sizeof *values;
        for (size_t i = 0; i < each->count; i++)
            values[i] += values[each->count + i] / FRACTIONS;
    }
}

static const double base = 0x1p39, largest = 0x1p117;

bool wide_split(double value, double digits[WIDE_DIGITS])
{
    double rest = value / largest;
    const bool fits = fabs(rest) < 1;
    for (size_t place = 0; fits && place < WIDE_DIGITS; place++)
        rest = modf(rest * base, &digits[place]);
    return fits;
}

double wide_join(const double digits[WIDE_DIGITS])
{
    double value = 0;
    for (size_t place = 0; place < WIDE_DIGITS; place++)
        value = value * base + digits[place];
    return value / largest;
}
