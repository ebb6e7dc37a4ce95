#include "update/fixed_point.h"

#include <stdlib.h>
#include <string.h>

#include "aggregate/sum.h"
#include "checkpoint/derived.h"

/* Two bits are left for the sign and for rounding. */
static const struct {
    const char *name, *dtype;
    int range_bits, fraction_bits;
} widths[WIDTHS] = {{"masked32", "U32", 0, 30}, {"masked64", "U64", 16, 46}};

enum { LARGE_TENSOR = 4096 };

/* A mask's stream comes in pieces of so many bytes: first the narrow words', then the wide. */
enum { MASKED_BYTES = 16384 };

/* Goes through the tensors of all parts in order, which is that of their words. */
struct walk {
    struct fixed_format format;
    struct fixed_update update;
    struct checkpoint *const *files;
    size_t file_count;
    struct error *err;

    size_t part, index;
    const struct tensor *tensor;
    enum width width;
    size_t words_done[WIDTHS], pieces_done[WIDTHS];
    struct bytes room;
    double values[SLICE_ELEMENTS];
    union {
        uint32_t narrow[SLICE_ELEMENTS];
        uint64_t wide[SLICE_ELEMENTS];
    } words;
    uint64_t masks[WIDTHS][MASKED_BYTES / sizeof(uint64_t)];
};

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

static const struct tensor *words_of(const struct checkpoint *file, enum width width)
{
    return checkpoint_find(file, widths[width].name);
}

/* What a walk does with each slice of floats, and with each other tensor. */
struct visitor {
    bool (*floats)(struct walk *, struct slice);
    bool (*integers)(struct walk *);
};

/* The visitor may widen the format. */
static bool walk_through(struct fixed_format *format, struct fixed_update update,
                         struct checkpoint *const *files, size_t count, struct visitor visit,
                         struct error *err)
{
    struct walk *self = allocate_raw(sizeof *self, err);
    if (!self)
        return false;
    memset(self, 0, offsetof(struct walk, values));
    self->format = *format;
    self->update = update;
    self->files = files;
    self->file_count = count;
    self->err = err;

    bool done = true;
    for (size_t part = MODEL; done && part < MASKED_PARTS; part++) {
        const struct checkpoint *layout = self->format.layouts[self->part = part];
        for (self->index = 0; done && layout && self->index < layout->count; self->index++) {
            const struct tensor *tensor = self->tensor = &layout->tensors[self->index];
            self->width = width_of(tensor, self->format.least);
            done = is_float(tensor) || visit.integers(self);
            for (struct slice slice = {0};
                 done && is_float(tensor) && slice_next(tensor, &slice);) {
                done = visit.floats(self, slice);
                self->words_done[self->width] += slice.count;
            }
        }
    }
    format->least = self->format.least;
    free(self->room.data);
    free(self);
    return done;
}

/* The sender's, or NULL. */
static const struct tensor *own_tensor(const struct walk *self)
{
    const struct checkpoint *part = self->update.parts[self->part];
    const struct tensor *own = part ? checkpoint_find(part, self->tensor->name) : NULL;
    return own && own->count == self->tensor->count ? own : NULL;
}

static bool find_change(struct walk *self, struct slice slice, double factor)
{
    const struct blend change = {NULL, factor, own_tensor(self),
                                 self->part == MODEL ? self->tensor : NULL};
    return blend_slice(change, slice, self->values, self->err);
}

static bool measure_floats(struct walk *self, struct slice slice)
{
    const double usual = ldexp(1, widths[self->width].range_bits),
                 limit = ldexp(1, widths[WIDE].range_bits);
    if (!find_change(self, slice, 1))
        return false;
    for (size_t i = 0; i < slice.count; i++) {
        if (fabs(self->values[i]) < usual)
            continue;
        self->format.least = WIDE;
        if (!(fabs(self->values[i]) < limit))
            return fail(self->err,
                        "tensor %s has changed by %.3g in one round, and the limit is %.0f",
                        self->tensor->name, self->values[i], limit);
    }
    return true;
}

static bool measure_integers(struct walk *self)
{
    bool is_same;
    return counts_steps(self->tensor) ||
           (tensors_equal(own_tensor(self), self->tensor, &is_same, self->err) &&
            (is_same || fail(self->err, "tensor %s has changed, but is %s and has no mean",
                             self->tensor->name, self->tensor->dtype->name)));
}

bool fixed_measure(struct fixed_format *format, struct checkpoint *const *parts, struct error *err)
{
    const struct visitor measure = {measure_floats, measure_integers};
    return walk_through(format, (struct fixed_update){parts}, NULL, 0, measure, err) ||
           fail_within(err, "secure_aggregation cannot send this update");
}

struct checkpoint *fixed_outline(const struct fixed_format *format, struct error *err)
{
    struct checkpoint *outline = checkpoint_create(err);
    size_t words[WIDTHS] = {0};
    bool added = outline != NULL;
    for (size_t part = MODEL; part < MASKED_PARTS; part++) {
        for (size_t i = 0; added && i < format->layouts[part]->count; i++) {
            const struct tensor *tensor = &format->layouts[part]->tensors[i];
            words[width_of(tensor, format->least)] += is_float(tensor) ? tensor->count : 0;
            added =
                !counts_steps(tensor) || checkpoint_add(outline, "", tensor->name, tensor->dtype,
                                                        tensor->rank, tensor->shape, err);
        }
    }
    for (enum width width = NARROW; added && width < WIDTHS; width++)
        added = checkpoint_add(outline, "", widths[width].name, dtype_named(widths[width].dtype), 1,
                               &words[width], err);
    return checkpoint_keep_if(outline, added && checkpoint_sort(outline, err));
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

/* The sum of all masks over the next piece. */
static void draw_masks(struct walk *self)
{
    _Alignas(64) uint8_t stream[MASKED_BYTES];
    const enum width width = self->width;
    const size_t piece = self->pieces_done[width]++,
                 before = width == WIDE
                              ? divide_up(words_of(*self->files, NARROW)->bytes, MASKED_BYTES)
                              : 0,
                 bytes = min_size(MASKED_BYTES,
                                  words_of(*self->files, width)->bytes - piece * MASKED_BYTES);
    memset(self->masks[width], 0, bytes);
    for (size_t i = 0; i < self->update.mask_count; i++) {
        secret_stream(&self->update.masks[i].seed, before + piece, stream, bytes);
        add_words(width, self->masks[width], stream, bytes, self->update.masks[i].is_subtracted);
    }
}

/* Adds them to a slice's words, and gives the place of those in a file. */
static struct slice add_masks(struct walk *self, size_t count)
{
    const struct tensor *words = words_of(*self->files, self->width);
    const size_t start = bytes_of(words, self->words_done[self->width]),
                 size = bytes_of(words, count);
    for (size_t at = 0, length; at < size; at += length) {
        const size_t within = (start + at) % MASKED_BYTES;
        if (within == 0)
            draw_masks(self);
        length = min_size(MASKED_BYTES - within, size - at);
        add_words(self->width, (char *)&self->words + at, (char *)self->masks[self->width] + within,
                  length, false);
    }
    return (struct slice){self->words_done[self->width], count};
}

/* What a value is multiplied by in its word, but for the fraction's bits. */
static double share_of(const struct walk *self)
{
    return self->part == MODEL ? weight_for(self->update.shares, self->tensor)
                               : 1 / (double)self->format.members;
}

/* Like llrint(), but it can be vectorised: the sum has no bits left for a fraction. */
static uint32_t round_to_word(double value)
{
    const double shifted = value + 0x1.8p52;
    uint64_t bits;
    memcpy(&bits, &shifted, sizeof bits);
    return (uint32_t)bits;
}

static bool encode_floats(struct walk *self, struct slice slice)
{
    const enum width width = self->width;
    if (!find_change(self, slice,
                     self->part == COUNTS ? 1 : ldexp(share_of(self), widths[width].fraction_bits)))
        return false;
    for (size_t i = 0; width == NARROW && i < slice.count; i++)
        self->words.narrow[i] = round_to_word(self->values[i]);
    for (size_t i = 0; width == WIDE && i < slice.count; i++)
        self->words.wide[i] = (uint64_t)llrint(self->values[i]);
    return tensor_write(words_of(*self->files, width), add_masks(self, slice.count), &self->words,
                        self->err);
}

static bool encode_integers(struct walk *self)
{
    return !counts_steps(self->tensor) ||
           tensor_copy(checkpoint_find(*self->files, self->tensor->name), own_tensor(self),
                       self->err);
}

bool fixed_encode(struct fixed_format format, struct fixed_update update, struct checkpoint *file,
                  struct error *err)
{
    const struct visitor encode = {encode_floats, encode_integers};
    return walk_through(&format, update, &file, 1, encode, err);
}

static const struct tensor *decoded_tensor(const struct walk *self)
{
    return &self->update.parts[self->part]->tensors[self->index];
}

static bool decode_floats(struct walk *self, struct slice slice)
{
    const enum width width = self->width;
    const size_t bytes = bytes_of(words_of(*self->files, width), slice.count);
    const double scale =
        self->part == COUNTS ? 1 : ldexp(1 / share_of(self), -widths[width].fraction_bits);
    memset(&self->words, 0, bytes);
    const struct slice place = add_masks(self, slice.count);
    for (size_t i = 0; i < self->file_count; i++) {
        const void *words =
            tensor_view(words_of(self->files[i], width), place, &self->room, self->err);
        if (!words)
            return false;
        add_words(width, &self->words, words, bytes, false);
    }
    if (!tensor_decode(self->part == MODEL ? self->tensor : NULL, slice, self->values, self->err))
        return false;
    for (size_t i = 0; i < slice.count; i++)
        self->values[i] += scale * (width == NARROW ? (int32_t)self->words.narrow[i]
                                                    : (double)(int64_t)self->words.wide[i]);
    return tensor_encode(decoded_tensor(self), slice, self->values, self->err);
}

static bool decode_integers(struct walk *self)
{
    if (!counts_steps(self->tensor))
        return tensor_copy(decoded_tensor(self), self->tensor, self->err);
    for (struct slice slice = {0}; slice_next(self->tensor, &slice);) {
        for (size_t i = 0; i < self->file_count; i++) {
            const void *steps = tensor_view(checkpoint_find(self->files[i], self->tensor->name),
                                            slice, &self->room, self->err);
            if (!steps)
                return false;
            sum_add(self->tensor->dtype, self->values, steps, slice.count, 1, i == 0);
        }
        if (!tensor_write(decoded_tensor(self), slice, self->values, self->err))
            return false;
    }
    return true;
}

bool fixed_decode(struct fixed_format format, struct fixed_update sum,
                  struct checkpoint *const *files, size_t count, struct error *err)
{
    const struct visitor decode = {decode_floats, decode_integers};
    return walk_through(&format, sum, files, count, decode, err);
}
