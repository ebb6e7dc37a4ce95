#include "update/fixed_point.h"

#include <string.h>

#define WORDS_TENSOR "masked"

enum { PIECE = 1024 };

static bool is_float(const struct tensor *tensor)
{
    return tensor->dtype->kind == NUMBER_FLOAT;
}

/* No sum gives a maximum. These follow from the number of samples, which is public. */
static bool counts_steps(const struct tensor *tensor)
{
    return !is_float(tensor) && ends_with(tensor->name, "num_batches_tracked");
}

static struct checkpoint *allocated(struct checkpoint *checkpoint, bool is_laid_out,
                                    struct error *err)
{
    if (is_laid_out && checkpoint_allocate(checkpoint, err))
        return checkpoint;
    checkpoint_destroy(checkpoint);
    return NULL;
}

struct checkpoint *fixed_create(const struct checkpoint *model, struct error *err)
{
    struct checkpoint *fixed = checkpoint_create(err);
    size_t words = 0;
    bool added = fixed != NULL;
    for (size_t i = 0; added && i < model->count; i++) {
        const struct tensor *tensor = &model->tensors[i];
        words += is_float(tensor) ? tensor->count : 0;
        added = !counts_steps(tensor) || checkpoint_add(fixed, "", tensor->name, tensor->dtype,
                                                        tensor->rank, tensor->shape, err);
    }
    return allocated(
        fixed, added && checkpoint_add(fixed, "", WORDS_TENSOR, dtype_named("U64"), 1, &words, err),
        err);
}

struct tensor *fixed_words(const struct checkpoint *fixed)
{
    return checkpoint_find(fixed, WORDS_TENSOR);
}

/* Returns how many. An infinity that stays is no change. */
static size_t find_changes(double *changes, const struct tensor *tensor,
                           const struct tensor *parent, size_t first)
{
    const size_t count = min_size(PIECE, tensor->count - first),
                 at = first * tensor->dtype->bits / 8;
    double before[PIECE];
    dtype_decode(tensor->dtype, changes, (const char *)tensor->data + at, count);
    dtype_decode(tensor->dtype, before, (const char *)parent->data + at, count);
    for (size_t i = 0; i < count; i++)
        changes[i] = changes[i] == before[i] ? 0 : changes[i] - before[i];
    return count;
}

static bool check_tensor(const struct tensor *tensor, const struct tensor *parent,
                         struct error *err)
{
    double changes[PIECE];
    if (!is_float(tensor))
        return counts_steps(tensor) || memcmp(tensor->data, parent->data, tensor->bytes) == 0 ||
               fail(err, "tensor %s has changed, but is %s and has no mean", tensor->name,
                    tensor->dtype->name);
    for (size_t first = 0; first < tensor->count; first += PIECE)
        for (size_t i = 0, count = find_changes(changes, tensor, parent, first); i < count; i++)
            if (!(fabs(changes[i]) < 1 << RANGE_BITS))
                return fail(err, "tensor %s has changed by %.3g in one round, and the limit is %d",
                            tensor->name, changes[i], 1 << RANGE_BITS);
    return true;
}

bool fixed_check(const struct checkpoint *model, const struct checkpoint *parent, struct error *err)
{
    for (size_t i = 0; i < model->count; i++)
        if (!check_tensor(&model->tensors[i], &parent->tensors[i], err))
            return fail_within(err, "secure_aggregation cannot send this update");
    return true;
}

void fixed_encode(struct checkpoint *fixed, const struct checkpoint *model,
                  const struct checkpoint *parent, double share)
{
    const double scale = ldexp(share, FRACTION_BITS);
    uint64_t *word = fixed_words(fixed)->data;
    double changes[PIECE];
    for (size_t index = 0; index < model->count; index++) {
        const struct tensor *tensor = &model->tensors[index];
        if (counts_steps(tensor))
            memcpy(checkpoint_find(fixed, tensor->name)->data, tensor->data, tensor->bytes);
        for (size_t first = 0; is_float(tensor) && first < tensor->count; first += PIECE)
            for (size_t i = 0,
                        count = find_changes(changes, tensor, &parent->tensors[index], first);
                 i < count; i++)
                *word++ = (uint64_t)llrint(changes[i] * scale);
    }
}

void fixed_add(struct checkpoint *sum, const struct checkpoint *fixed)
{
    for (size_t index = 0; index < sum->count; index++) {
        const struct tensor *tensor = &sum->tensors[index];
        uint64_t *to = tensor->data;
        const uint64_t *from = fixed->tensors[index].data;
        if (counts_steps(tensor))
            dtype_maximum(tensor->dtype, to, from, tensor->count);
        else
            for (size_t i = 0, count = tensor->count; i < count; i++)
                to[i] += from[i];
    }
}

static struct checkpoint *create_wide(const struct checkpoint *model, struct error *err)
{
    struct checkpoint *wide = checkpoint_create(err);
    bool added = wide != NULL;
    for (size_t i = 0; added && i < model->count; i++) {
        const struct tensor *tensor = &model->tensors[i];
        added = checkpoint_add(wide, "", tensor->name,
                               is_float(tensor) ? dtype_named("F64") : tensor->dtype, tensor->rank,
                               tensor->shape, err);
    }
    return allocated(wide, added, err);
}

struct checkpoint *fixed_mean(const struct checkpoint *sum, const struct checkpoint *parent,
                              double share, struct error *err)
{
    const double scale = ldexp(1 / share, -FRACTION_BITS);
    const uint64_t *word = fixed_words(sum)->data;
    struct checkpoint *mean = create_wide(parent, err);
    for (size_t index = 0; mean && index < parent->count; index++) {
        const struct tensor *tensor = &parent->tensors[index];
        double *values = mean->tensors[index].data;
        if (!is_float(tensor)) {
            memcpy(values,
                   (counts_steps(tensor) ? checkpoint_find(sum, tensor->name) : tensor)->data,
                   tensor->bytes);
            continue;
        }
        dtype_decode(tensor->dtype, values, tensor->data, tensor->count);
        for (size_t i = 0; i < tensor->count; i++)
            values[i] += (double)(int64_t)*word++ * scale;
    }
    return mean;
}
