#include "update/fixed_point.h"

#include <string.h>

/* Two bits are left for the sign and for rounding. */
static const struct {
    const char *name, *dtype;
    int range_bits, fraction_bits;
} widths[WIDTHS] = {{"masked32", "U32", 0, 30}, {"masked64", "U64", 16, 46}};

enum { LARGE_TENSOR = 4096, PIECE = 1024 };

/* A piece of the words stays in the cache while every mask is added to it. */
enum { MASKED_BYTES = 16384 };

static bool is_float(const struct tensor *tensor)
{
    return tensor->dtype->kind == NUMBER_FLOAT;
}

/* No sum gives a maximum. These follow from the number of samples, which is public. */
static bool counts_steps(const struct tensor *tensor)
{
    return !is_float(tensor) && ends_with(tensor->name, "num_batches_tracked");
}

static enum width width_of(const struct tensor *tensor, enum width least)
{
    return tensor->count < LARGE_TENSOR || tensor->dtype->bits == 64 ? WIDE : least;
}

static const struct tensor *words_of(const struct checkpoint *fixed, enum width width)
{
    return checkpoint_find(fixed, widths[width].name);
}

static enum width least_width(const struct checkpoint *fixed)
{
    return words_of(fixed, NARROW)->count > 0 ? NARROW : WIDE;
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

/* Returns `count` if there is none. The first loop has no exit, so it can be vectorised. */
static size_t first_outside(const double *changes, size_t count, double limit)
{
    double outside = 0;
    for (size_t i = 0; i < count; i++)
        outside = fabs(changes[i]) < limit ? outside : 1;
    size_t at = outside ? 0 : count;
    while (at < count && fabs(changes[at]) < limit)
        at++;
    return at;
}

static bool measure_tensor(const struct tensor *tensor, const struct tensor *parent,
                           enum width *least, struct error *err)
{
    const double usual = ldexp(1, widths[width_of(tensor, *least)].range_bits),
                 limit = ldexp(1, widths[WIDE].range_bits);
    double changes[PIECE];
    if (!is_float(tensor))
        return counts_steps(tensor) || memcmp(tensor->data, parent->data, tensor->bytes) == 0 ||
               fail(err, "tensor %s has changed, but is %s and has no mean", tensor->name,
                    tensor->dtype->name);
    for (size_t first = 0; first < tensor->count; first += PIECE) {
        const size_t count = find_changes(changes, tensor, parent, first);
        if (first_outside(changes, count, usual) == count)
            continue;
        *least = WIDE;
        const size_t at = first_outside(changes, count, limit);
        if (at < count)
            return fail(err, "tensor %s has changed by %.3g in one round, and the limit is %.0f",
                        tensor->name, changes[at], limit);
    }
    return true;
}

bool fixed_measure(const struct checkpoint *model, const struct checkpoint *parent,
                   enum width *width, struct error *err)
{
    *width = NARROW;
    for (size_t i = 0; i < model->count; i++)
        if (!measure_tensor(&model->tensors[i], &parent->tensors[i], width, err))
            return fail_within(err, "secure_aggregation cannot send this update");
    return true;
}

static struct checkpoint *allocated(struct checkpoint *checkpoint, bool is_laid_out,
                                    struct error *err)
{
    if (is_laid_out && checkpoint_allocate(checkpoint, err))
        return checkpoint;
    checkpoint_destroy(checkpoint);
    return NULL;
}

struct checkpoint *fixed_create(const struct checkpoint *model, enum width least, struct error *err)
{
    struct checkpoint *fixed = checkpoint_create(err);
    size_t words[WIDTHS] = {0};
    bool added = fixed != NULL;
    for (size_t i = 0; added && i < model->count; i++) {
        const struct tensor *tensor = &model->tensors[i];
        words[width_of(tensor, least)] += is_float(tensor) ? tensor->count : 0;
        added = !counts_steps(tensor) || checkpoint_add(fixed, "", tensor->name, tensor->dtype,
                                                        tensor->rank, tensor->shape, err);
    }
    for (enum width width = NARROW; added && width < WIDTHS; width++)
        added = checkpoint_add(fixed, "", widths[width].name, dtype_named(widths[width].dtype), 1,
                               &words[width], err);
    return allocated(fixed, added, err);
}

/* Like llrint(), but it can be vectorised: the sum has no bits left for a fraction. */
static uint32_t round_to_word(double value)
{
    const double shifted = value + 0x1.8p52;
    uint64_t bits;
    memcpy(&bits, &shifted, sizeof bits);
    return (uint32_t)bits;
}

void fixed_encode(struct checkpoint *fixed, const struct checkpoint *model,
                  const struct checkpoint *parent, double share)
{
    uint32_t *narrow = words_of(fixed, NARROW)->data;
    uint64_t *wide = words_of(fixed, WIDE)->data;
    double changes[PIECE];
    for (size_t index = 0; index < model->count; index++) {
        const struct tensor *tensor = &model->tensors[index];
        const enum width width = width_of(tensor, least_width(fixed));
        const double scale = ldexp(share, widths[width].fraction_bits);
        if (counts_steps(tensor))
            memcpy(checkpoint_find(fixed, tensor->name)->data, tensor->data, tensor->bytes);
        for (size_t first = 0; is_float(tensor) && first < tensor->count; first += PIECE) {
            const size_t count = find_changes(changes, tensor, &parent->tensors[index], first);
            for (size_t i = 0; width == NARROW && i < count; i++)
                *narrow++ = round_to_word(changes[i] * scale);
            for (size_t i = 0; width == WIDE && i < count; i++)
                *wide++ = (uint64_t)llrint(changes[i] * scale);
        }
    }
}

/* x - y is x + ~y + 1, so one loop serves both signs. */
static void add_words(enum width width, void *restrict to, const void *restrict from, size_t bytes,
                      bool subtracts)
{
    const uint64_t flip = subtracts ? UINT64_MAX : 0;
    if (width == NARROW)
        for (size_t i = 0; i < bytes / sizeof(uint32_t); i++)
            ((uint32_t *)to)[i] += (((const uint32_t *)from)[i] ^ (uint32_t)flip) + subtracts;
    else
        for (size_t i = 0; i < bytes / sizeof(uint64_t); i++)
            ((uint64_t *)to)[i] += (((const uint64_t *)from)[i] ^ flip) + subtracts;
}

void fixed_add(struct checkpoint *sum, const struct checkpoint *fixed)
{
    for (size_t i = 0; i < sum->count; i++) {
        const struct tensor *to = &sum->tensors[i];
        if (counts_steps(to))
            dtype_maximum(to->dtype, to->data, fixed->tensors[i].data, to->count);
        else
            add_words(to == words_of(sum, NARROW) ? NARROW : WIDE, to->data, fixed->tensors[i].data,
                      to->bytes, false);
    }
}

void fixed_mask(struct checkpoint *fixed, const struct mask *masks, size_t count)
{
    _Alignas(64) uint8_t stream[MASKED_BYTES];
    uint64_t piece = 0;
    for (enum width width = NARROW; width < WIDTHS; width++) {
        const struct tensor *words = words_of(fixed, width);
        for (size_t at = 0; at < words->bytes; at += MASKED_BYTES, piece++) {
            const size_t bytes = min_size(MASKED_BYTES, words->bytes - at);
            for (const struct mask *mask = masks; mask < masks + count; mask++) {
                secret_stream(&mask->seed, piece, stream, bytes);
                add_words(width, (char *)words->data + at, stream, bytes, mask->is_subtracted);
            }
        }
    }
}

static struct checkpoint *create_in_doubles(const struct checkpoint *model, struct error *err)
{
    struct checkpoint *doubles = checkpoint_create(err);
    bool added = doubles != NULL;
    for (size_t i = 0; added && i < model->count; i++) {
        const struct tensor *tensor = &model->tensors[i];
        added = checkpoint_add(doubles, "", tensor->name,
                               is_float(tensor) ? dtype_named("F64") : tensor->dtype, tensor->rank,
                               tensor->shape, err);
    }
    return allocated(doubles, added, err);
}

struct checkpoint *fixed_mean(const struct checkpoint *sum, const struct checkpoint *parent,
                              double share, struct error *err)
{
    const int32_t *narrow = words_of(sum, NARROW)->data;
    const int64_t *wide = words_of(sum, WIDE)->data;
    struct checkpoint *mean = create_in_doubles(parent, err);
    for (size_t index = 0; mean && index < parent->count; index++) {
        const struct tensor *tensor = &parent->tensors[index];
        const enum width width = width_of(tensor, least_width(sum));
        const double scale = ldexp(1 / share, -widths[width].fraction_bits);
        double *values = mean->tensors[index].data;
        if (!is_float(tensor)) {
            memcpy(values,
                   (counts_steps(tensor) ? checkpoint_find(sum, tensor->name) : tensor)->data,
                   tensor->bytes);
            continue;
        }
        dtype_decode(tensor->dtype, values, tensor->data, tensor->count);
        for (size_t i = 0; i < tensor->count; i++)
            values[i] += scale * (width == NARROW ? *narrow++ : (double)*wide++);
    }
    return mean;
}
