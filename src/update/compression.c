#include "update/compression.h"

#include <string.h>

#include "base/size.h"

#define WHOLE "whole."
#define VALUES "values."
#define SCALES "scales."
#define PLACES "places."
#define COUNTS "counts."

enum { BLOCK = 256, LARGEST_VALUE = 127, SMALL_TENSOR = 1024 };

/* A tensor is cut into pieces so short that a place in one fits a byte. */
enum { PIECE = UINT8_MAX + 1, SPARSE_BYTES = sizeof(int8_t) + sizeof(uint8_t) };

static bool is_packed(const struct tensor *tensor)
{
    return tensor->role == ROLE_PARAMETER && tensor->dtype->kind == NUMBER_FLOAT &&
           tensor->count >= SMALL_TENSOR;
}

static bool add_vector(struct checkpoint *packed, const char *prefix, const struct tensor *tensor,
                       const char *dtype, size_t count, struct error *err)
{
    return checkpoint_add(packed, prefix, tensor->name, dtype_named(dtype), 1, &count, err);
}

/* Of the packed tensors that have at most `largest`. */
static size_t count_elements(const struct checkpoint *model, size_t largest)
{
    size_t count = 0;
    for (size_t i = 0; i < model->count; i++)
        if (is_packed(&model->tensors[i]) && model->tensors[i].count <= largest)
            count += model->tensors[i].count;
    return count;
}

/* An element of a small tensor, such as a convolution's, matters far more than one of a large one.
 * So the smallest get an entry for every element. Their room grows with the fraction but is capped,
 * so that the sparse entries soon take most of the bytes. The format fixes both numbers. */
static size_t largest_dense(const struct checkpoint *model, double fraction)
{
    const double room = fmin(5 * fraction, 0.1) * (double)count_elements(model, SIZE_MAX);
    size_t largest = 0;
    for (size_t bit = SIZE_MAX / 2 + 1; bit > 0; bit /= 2)
        if ((double)count_elements(model, largest | bit) <= room)
            largest |= bit;
    return largest;
}

static bool declare_parts(struct checkpoint *packed, const struct tensor *tensor, double fraction,
                          struct error *err)
{
    const size_t chosen = (size_t)ceil(fraction * (double)tensor->count);
    const bool is_sparse = SPARSE_BYTES * chosen < tensor->count;
    const size_t count = is_sparse ? chosen : tensor->count;
    return add_vector(packed, VALUES, tensor, "I8", count, err) &&
           add_vector(packed, SCALES, tensor, "F32", divide_up(count, BLOCK), err) &&
           (!is_sparse ||
            (add_vector(packed, PLACES, tensor, "U8", count, err) &&
             add_vector(packed, COUNTS, tensor, "U16", divide_up(tensor->count, PIECE), err)));
}

static bool declare_whole(struct checkpoint *packed, const struct tensor *tensor, struct error *err)
{
    struct tensor *whole = checkpoint_add(packed, WHOLE, tensor->name, tensor->dtype, tensor->rank,
                                          tensor->shape, err);
    if (whole)
        whole->role = tensor->role;
    return whole != NULL;
}

bool compression_declare(const struct checkpoint *model, double fraction, struct checkpoint *packed,
                         struct error *err)
{
    const size_t dense = largest_dense(model, fraction);
    for (const struct tensor *tensor = model->tensors; tensor < model->tensors + model->count;
         tensor++)
        if (is_packed(tensor)
                ? !declare_parts(packed, tensor, tensor->count <= dense ? 1 : fraction, err)
                : !declare_whole(packed, tensor, err))
            return false;
    return true;
}

bool compression_declare_unsent(const struct checkpoint *model, struct checkpoint *state,
                                struct error *err)
{
    for (const struct tensor *tensor = model->tensors; tensor < model->tensors + model->count;
         tensor++)
        if (is_packed(tensor) && !checkpoint_add(state, UNSENT_PREFIX, tensor->name, dtype_f32,
                                                 tensor->rank, tensor->shape, err))
            return false;
    return true;
}

/* The entries of one tensor's change. */
struct entries {
    int8_t *values;
    float *scales;
    uint8_t *places;  /* Ascending in each piece; NULL if every element has an entry. */
    uint16_t *counts; /* Of each piece's entries. */
    size_t count;
};

static struct entries entries_of(const struct checkpoint *packed, const struct tensor *tensor)
{
    const struct tensor *values = checkpoint_find_prefixed(packed, VALUES, tensor->name),
                        *places = checkpoint_find_prefixed(packed, PLACES, tensor->name),
                        *counts = checkpoint_find_prefixed(packed, COUNTS, tensor->name);
    return (struct entries){values->data, checkpoint_floats(packed, SCALES, tensor->name),
                            places ? places->data : NULL, places ? counts->data : NULL,
                            values->count};
}

struct cursor {
    size_t entry, pieces, end; /* The first `pieces` hold the entries before `end`. */
};

/* Returns the element that the next entry is for. */
static size_t next_element(struct entries entries, struct cursor *cursor)
{
    if (!entries.places)
        return cursor->entry++;
    while (cursor->entry == cursor->end)
        cursor->end += entries.counts[cursor->pieces++];
    return (cursor->pieces - 1) * PIECE + entries.places[cursor->entry++];
}

static void give_entry(struct entries entries, size_t entry, size_t element)
{
    entries.places[entry] = (uint8_t)(element % PIECE);
    entries.counts[element / PIECE]++;
}

/* Returns how many elements the piece has. */
static size_t read_piece(double piece[PIECE], const struct tensor *tensor, size_t first)
{
    const size_t count = min_size(PIECE, tensor->count - first);
    dtype_decode(tensor->dtype, piece, (const char *)tensor->data + first * tensor->dtype->bits / 8,
                 count);
    return count;
}

static void add_change(float *unsent, const struct tensor *tensor, const struct tensor *base)
{
    double after[PIECE], before[PIECE];
    for (size_t first = 0; first < tensor->count; first += PIECE) {
        read_piece(before, base, first);
        for (size_t i = 0, count = read_piece(after, tensor, first); i < count; i++)
            unsent[first + i] = (float)(unsent[first + i] + (after[i] - before[i]));
    }
}

/* As integers, these are in the order of the magnitudes. */
static uint32_t magnitude_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits & INT32_MAX;
}

/* A radix select finds the least magnitude that is taken. Of those equal to it, the first are. */
static void choose_largest(struct entries entries, const float *unsent, size_t count)
{
    uint32_t least = 0, known = 0;
    size_t ties = entries.count;
    for (int shift = 24; shift >= 0; known |= 0xFFU << shift, shift -= 8) {
        size_t tally[256] = {0};
        for (size_t i = 0; i < count; i++)
            if ((magnitude_bits(unsent[i]) & known) == least)
                tally[magnitude_bits(unsent[i]) >> shift & 0xFF]++;
        uint32_t digit = 0xFF;
        while (tally[digit] < ties)
            ties -= tally[digit--];
        least |= digit << shift;
    }
    for (size_t i = 0, taken = 0; taken < entries.count; i++) {
        const bool is_tie = ties > 0 && magnitude_bits(unsent[i]) == least;
        ties -= is_tie;
        if (is_tie || magnitude_bits(unsent[i]) > least)
            give_entry(entries, taken++, i);
    }
}

static void quantize_block(struct entries entries, struct cursor *cursor, const float *unsent)
{
    const size_t first = cursor->entry, count = min_size(BLOCK, entries.count - first);
    float block[BLOCK], largest = 0;
    for (size_t i = 0; i < count; i++) {
        block[i] = unsent[next_element(entries, cursor)];
        largest = fmaxf(largest, fabsf(block[i]));
    }
    const float scale = entries.scales[first / BLOCK] = largest / LARGEST_VALUE;
    /* A subnormal scale is too coarse to keep the values in range. They wait for a later round. */
    for (size_t i = 0; i < count; i++)
        entries.values[first + i] = (int8_t)(isnormal(scale) ? lrintf(block[i] / scale) : 0);
}

/* Adds this piece's entries, which begin at `*next`. A zero changes no bit, not even of -0. */
static void add_entries(double piece[PIECE], size_t first, struct entries entries, size_t *next)
{
    const size_t end = entries.places ? *next + entries.counts[first / PIECE]
                                      : min_size(first + PIECE, entries.count);
    for (size_t i = *next; i < end; *next = ++i)
        if (entries.values[i] != 0)
            piece[entries.places ? entries.places[i] : i - first] +=
                entries.values[i] * (double)entries.scales[i / BLOCK];
}

/* What a 16-bit tensor rounds away on arrival has not been sent either. */
static void subtract_sent(float *unsent, struct entries entries, const struct tensor *base)
{
    double before[PIECE], after[PIECE], rounded[PIECE];
    for (size_t first = 0, next = 0; first < base->count; first += PIECE) {
        const size_t count = read_piece(before, base, first);
        memcpy(after, before, count * sizeof *after);
        add_entries(after, first, entries, &next);
        dtype_encode(base->dtype, rounded, after, count);
        dtype_decode(base->dtype, after, rounded, count);
        for (size_t i = 0; i < count; i++)
            unsent[first + i] = (float)(unsent[first + i] - (after[i] - before[i]));
    }
}

static void pack_tensor(struct entries entries, const struct tensor *tensor,
                        const struct tensor *base, float *unsent)
{
    if (entries.places)
        memset(entries.counts, 0, divide_up(tensor->count, PIECE) * sizeof *entries.counts);
    /* A frozen tensor must not move by what was left over from before. */
    if (memcmp(tensor->data, base->data, tensor->bytes) == 0) {
        memset(entries.values, 0, entries.count);
        memset(entries.scales, 0, divide_up(entries.count, BLOCK) * sizeof *entries.scales);
        for (size_t i = 0; entries.places && i < entries.count; i++)
            give_entry(entries, i, i);
        return;
    }
    add_change(unsent, tensor, base);
    if (entries.places)
        choose_largest(entries, unsent, tensor->count);
    for (struct cursor cursor = {0}; cursor.entry < entries.count;)
        quantize_block(entries, &cursor, unsent);
    subtract_sent(unsent, entries, base);
}

void compression_pack(struct checkpoint *packed, const struct checkpoint *model,
                      const struct checkpoint *base, struct checkpoint *state)
{
    for (size_t i = 0; i < base->count; i++) {
        const struct tensor *before = &base->tensors[i], *after = &model->tensors[i];
        if (is_packed(before))
            pack_tensor(entries_of(packed, before), after, before,
                        checkpoint_floats(state, UNSENT_PREFIX, before->name));
        else
            memcpy(checkpoint_find_prefixed(packed, WHOLE, before->name)->data, after->data,
                   after->bytes);
    }
}

static bool has_sound_places(struct entries entries, size_t elements)
{
    size_t counted = 0, least = 0;
    for (size_t piece = 0; piece < divide_up(elements, PIECE); piece++)
        counted += entries.counts[piece];
    if (counted != entries.count)
        return false;
    for (struct cursor cursor = {0}; cursor.entry < entries.count;) {
        const size_t element = next_element(entries, &cursor);
        if (element < least)
            return false;
        least = element + 1;
    }
    return least <= elements;
}

static bool unpack_tensor(struct entries entries, const struct tensor *base,
                          const struct tensor *result, struct error *err)
{
    if (entries.places && !has_sound_places(entries, base->count))
        return fail_damaged(err, "the places of tensor %s are out of order or of range",
                            base->name);
    double piece[PIECE];
    for (size_t first = 0, next = 0; first < base->count; first += PIECE) {
        const size_t count = read_piece(piece, base, first);
        add_entries(piece, first, entries, &next);
        dtype_encode(base->dtype, (char *)result->data + first * base->dtype->bits / 8, piece,
                     count);
    }
    return dtype_all_finite(result->dtype, result->data, result->count) ||
           fail_damaged(err, "the change of tensor %s overflows", base->name);
}

bool compression_unpack(const struct checkpoint *packed, const struct checkpoint *base,
                        struct checkpoint *model, struct error *err)
{
    for (size_t i = 0; i < base->count; i++) {
        const struct tensor *before = &base->tensors[i], *after = &model->tensors[i];
        if (!is_packed(before))
            memcpy(after->data, checkpoint_find_prefixed(packed, WHOLE, before->name)->data,
                   after->bytes);
        else if (!unpack_tensor(entries_of(packed, before), before, after, err))
            return false;
    }
    return true;
}
