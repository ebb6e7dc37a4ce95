/* fedavg_sum(): the caller's numbers as digits, whose sums are exact, and back. */
#include <string.h>

#include "config/load.h"
#include "library/run.h"
#include "participant/joint_sum.h"

__extension__ typedef __int128 long_integer;

enum { INTEGER_DIGITS = 2, MAX_VALUES = 1 << 25 };

static const long_integer integer_base = (long_integer)1 << 32;

struct summing {
    struct checkpoint *given, *result;
};

static bool is_float(const struct tensor *tensor)
{
    return tensor->dtype->kind == NUMBER_FLOAT;
}

static size_t digits_of(const struct tensor *tensor)
{
    return is_float(tensor) ? WIDE_DIGITS : INTEGER_DIGITS;
}

static const struct dtype *dtype_of_sum(const struct dtype *dtype)
{
    return dtype->kind == NUMBER_FLOAT   ? dtype_named("F64")
           : dtype == dtype_named("U64") ? dtype
                                         : dtype_i64;
}

/* Only 64 bits can be too many for a double. */
static bool split_value(const struct tensor *tensor, size_t index, double *digits)
{
    const uint8_t *at = (const uint8_t *)tensor->data + index * tensor->dtype->bits / 8;
    double value;
    dtype_decode(tensor->dtype, &value, at, 1);
    if (is_float(tensor))
        return wide_split(value, digits);
    const long_integer whole = tensor->dtype->bits < 64 ? (long_integer)value
                               : tensor->dtype->kind == NUMBER_SIGNED
                                   ? (long_integer)(int64_t)read_little_endian(at, 8)
                                   : (long_integer)read_little_endian(at, 8),
                       high = whole / integer_base;
    digits[0] = (double)high;
    digits[1] = (double)(whole % integer_base);
    return true;
}

static bool join_value(const struct tensor *tensor, size_t index, const double *digits)
{
    if (is_float(tensor)) {
        ((double *)tensor->data)[index] = wide_join(digits);
        return true;
    }
    const long_integer whole = (long_integer)digits[0] * integer_base + (long_integer)digits[1];
    ((uint64_t *)tensor->data)[index] = (uint64_t)whole;
    return tensor->dtype == dtype_i64 ? whole >= INT64_MIN && whole <= INT64_MAX
                                      : whole >= 0 && whole <= UINT64_MAX;
}

static size_t count_digits(const struct checkpoint *tensors)
{
    size_t count = 0;
    for (size_t i = 0; i < tensors->count; i++)
        count += tensors->tensors[i].count * digits_of(&tensors->tensors[i]);
    return count;
}

static bool split(void *context, int64_t id, struct checkpoint *counts, struct error *err)
{
    (void)id;
    const struct checkpoint *given = ((struct summing *)context)->given;
    double *digits = counts_add_zeros(counts, "digits", count_digits(given), err);
    for (size_t index = 0; digits && index < given->count; index++) {
        const struct tensor *tensor = &given->tensors[index];
        for (size_t i = 0; i < tensor->count; i++, digits += digits_of(tensor))
            if (!split_value(tensor, i, digits))
                return fail_usage(err, "%s has a value that is not finite, or not below 1.6e35",
                                  tensor->name);
    }
    return digits != NULL;
}

static bool join(void *context, const struct site_sum *sum, struct error *err)
{
    const struct checkpoint *result = ((struct summing *)context)->result;
    const struct tensor *total = checkpoint_find(sum->total, "digits");
    if (!total || total->count != count_digits(result))
        return fail(err, "the sum in %s is of other arrays", sum->run.storage->path);
    const double *digits = total->data;
    for (size_t index = 0; index < result->count; index++) {
        const struct tensor *tensor = &result->tensors[index];
        for (size_t i = 0; i < tensor->count; i++, digits += digits_of(tensor))
            if (!join_value(tensor, i, digits))
                return fail(err, "the sum of %s does not fit in %s", tensor->name,
                            tensor->dtype->name);
    }
    return true;
}

/* Declares the result, and gives the type and shape of each of its tensors. */
static json_t *lay_out(const struct summing *self, struct error *err)
{
    json_t *layout = json_object();
    size_t values = 0;
    bool done = self->given->count > 0 || fail_usage(err, "a sum needs at least one array");
    for (size_t i = 0; done && i < self->given->count; i++) {
        const struct tensor *from = &self->given->tensors[i], *to = NULL;
        values = size_sum(values, from->count);
        done = (from->dtype->kind != NUMBER_OPAQUE ||
                fail_usage(err, "%s is %s, which has no sum", from->name, from->dtype->name)) &&
               (values <= MAX_VALUES ||
                fail_usage(err, "a sum takes at most %d values", MAX_VALUES)) &&
               (to = checkpoint_add(self->result, "", from->name, dtype_of_sum(from->dtype),
                                    from->rank, from->shape, err));
        layout =
            done ? json_with(layout, from->name, json_string(tensor_describe(to).text)) : layout;
    }
    return json_keep_if(layout, done && json_or_fail(layout, err) &&
                                    checkpoint_allocate(self->result, err));
}

struct fedavg_checkpoint *fedavg_sum(const struct fedavg_options *options, int64_t number,
                                     struct fedavg_tensors values, struct fedavg_error *error)
{
    struct error err;
    struct config *config = config_from_options(options, &err);
    struct summing self = {config ? view_create(values, NULL, &err) : NULL};
    self.result = self.given ? checkpoint_create(&err) : NULL;
    const struct file_name folder = file_name(SUMS_FOLDER "/#", number);
    const struct joint_sum sum = {folder.text,
                                  "the sum",
                                  options->id,
                                  true,
                                  self.result ? lay_out(&self, &err) : NULL,
                                  .context = &self,
                                  split,
                                  join,
                                  {event_print},
                                  options->stop};
    const bool done =
        sum.meaning && (number >= 0 || fail_usage(&err, "a sum's number cannot be negative")) &&
        (config->privacy == PRIVACY_NONE ||
         fail_usage(
             &err,
             "no noise covers a sum of your own arrays, so it cannot be combined with privacy")) &&
        joint_sum_run(&sum, config, &err);
    json_decref(sum.meaning);
    checkpoint_destroy(self.given);
    config_destroy(config);
    return hand_over(checkpoint_keep_if(self.result, done), &err, error);
}
