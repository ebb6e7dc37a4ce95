/* compression: int8 and topk. A change goes out as 8-bit values with a scale for each block: all of
 * it, or only its largest entries with their places. */
#include <stdlib.h>
#include <string.h>

#include "update/stage.h"

enum { BLOCK = 256, LARGEST_VALUE = 127 };

/* A tensor is cut into pieces so short that a place in one fits a byte. */
enum { PIECE = UINT8_MAX + 1, SPARSE_BYTES = sizeof(int8_t) + sizeof(uint8_t) };

/* Places ascend in each piece, and a count says how many entries that has. A tensor with an entry
 * for every element has neither. */
enum { VALUES, SCALES, PLACES, SIZES, VECTORS };

static const struct {
    const char *prefix, *dtype;
} vectors[VECTORS] = {{"values.", "I8"}, {"scales.", "F32"}, {"places.", "U8"}, {"counts.", "U16"}};

static const struct tensor *vector_of(struct packing packing, size_t vector)
{
    return checkpoint_find_prefixed(packing.encoded, vectors[vector].prefix, packing.tensor->name);
}

/* Of the tensors that have at most `largest`. */
static size_t count_elements(const struct checkpoint *parameters, size_t largest)
{
    size_t count = 0;
    for (size_t i = 0; i < parameters->count; i++)
        count += parameters->tensors[i].count <= largest ? parameters->tensors[i].count : 0;
    return count;
}

/* An element of a small tensor, such as a convolution's, matters far more than one of a large one.
 * So the smallest get an entry for every element. Their room grows with the fraction but is capped,
 * so that the sparse entries soon take most of the bytes. The format fixes both numbers. */
static size_t largest_dense(const struct checkpoint *parameters, double fraction)
{
    const double room = fmin(5 * fraction, 0.1) * (double)count_elements(parameters, SIZE_MAX);
    size_t largest = 0;
    for (size_t bit = SIZE_MAX / 2 + 1; bit > 0; bit /= 2)
        if ((double)count_elements(parameters, largest | bit) <= room)
            largest |= bit;
    return largest;
}

static bool is_int8(const struct config *config)
{
    return config->compression == COMPRESSION_INT8;
}

static bool is_topk(const struct config *config)
{
    return config->compression == COMPRESSION_TOPK;
}

/* A sum has as many entries as its updates together, so of a plain mean it loses only the rounding.
 */
static bool declare(const struct config *config, const struct checkpoint *parameters,
                    size_t updates, struct checkpoint *encoded, struct error *err)
{
    const double fraction = is_topk(config) ? fmin(config->topk_fraction * (double)updates, 1) : 1;
    const size_t dense = largest_dense(parameters, fraction);
    for (size_t i = 0; i < parameters->count; i++) {
        const struct tensor *tensor = &parameters->tensors[i];
        const size_t chosen = (size_t)ceil(fraction * (double)tensor->count);
        const bool is_sparse = tensor->count > dense && SPARSE_BYTES * chosen < tensor->count;
        const size_t entries = is_sparse ? chosen : tensor->count,
                     lengths[VECTORS] = {entries, divide_up(entries, BLOCK), entries,
                                         divide_up(tensor->count, PIECE)};
        for (size_t vector = 0; vector < (is_sparse ? VECTORS : PLACES); vector++)
            if (!checkpoint_add(encoded, vectors[vector].prefix, tensor->name,
                                dtype_named(vectors[vector].dtype), 1, &lengths[vector], err))
                return false;
    }
    return true;
}

/* The entries of one slice, and those before them that did not fill a block. */
struct entries {
    float chosen[SLICE_ELEMENTS + BLOCK], scales[SLICE_ELEMENTS / BLOCK + 2];
    int8_t values[SLICE_ELEMENTS + BLOCK];
    uint8_t places[SLICE_ELEMENTS];
    uint16_t counts[SLICE_ELEMENTS / PIECE];
};

static bool read_change(const struct tensor *change, struct slice slice, float *values,
                        struct error *err)
{
    if (!change)
        memset(values, 0, slice.count * sizeof *values);
    return !change || tensor_read(change, slice, values, err);
}

/* As integers, these are in the order of the magnitudes. */
static uint32_t magnitude_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits & INT32_MAX;
}

/* All above this magnitude are taken, and of those equal to it the first so many. */
struct threshold {
    uint32_t least;
    size_t ties;
};

/* A radix select. `ties` begins as the number of entries. */
static bool find_threshold(const struct tensor *change, struct threshold *threshold, float *values,
                           struct error *err)
{
    uint32_t known = 0;
    for (int shift = 24; change && shift >= 0; known |= 0xFFU << shift, shift -= 8) {
        size_t tally[256] = {0};
        for (struct slice slice = {0}; slice_next(change, &slice);) {
            if (!tensor_read(change, slice, values, err))
                return false;
            for (size_t i = 0; i < slice.count; i++)
                if ((magnitude_bits(values[i]) & known) == threshold->least)
                    tally[magnitude_bits(values[i]) >> shift & 0xFF]++;
        }
        uint32_t digit = 0xFF;
        while (tally[digit] < threshold->ties)
            threshold->ties -= tally[digit--];
        threshold->least |= digit << shift;
    }
    return true;
}

/* Moves those of a slice's values that are taken to its front, and returns how many. */
static size_t keep_largest(struct entries *entries, float *values, size_t count,
                           struct threshold *threshold)
{
    size_t taken = 0;
    memset(entries->counts, 0, sizeof entries->counts);
    for (size_t i = 0; i < count; i++) {
        const bool is_tie = threshold->ties > 0 && magnitude_bits(values[i]) == threshold->least;
        threshold->ties -= is_tie;
        if (is_tie || magnitude_bits(values[i]) > threshold->least) {
            entries->counts[i / PIECE]++;
            entries->places[taken] = (uint8_t)(i % PIECE);
            values[taken++] = values[i];
        }
    }
    return taken;
}

static void quantize(struct entries *entries, size_t count)
{
    for (size_t first = 0; first < count; first += BLOCK) {
        const size_t end = min_size(first + BLOCK, count);
        float largest = 0;
        for (size_t i = first; i < end; i++)
            largest = fabsf(entries->chosen[i]) > largest ? fabsf(entries->chosen[i]) : largest;
        const float scale = entries->scales[first / BLOCK] = largest / LARGEST_VALUE;
        /* A subnormal scale is too coarse to keep the values in range. They wait for a later round.
         */
        for (size_t i = first; i < end; i++)
            entries->values[i] = (int8_t)(isnormal(scale) ? lrintf(entries->chosen[i] / scale) : 0);
    }
}

/* Those of `unit` elements each that a slice reaches into. */
static struct slice units_of(struct slice slice, size_t unit)
{
    return (struct slice){slice.first / unit,
                          divide_up(slice.first + slice.count, unit) - slice.first / unit};
}

static bool pack(struct packing packing, const struct tensor *change, struct error *err)
{
    const struct tensor *values = vector_of(packing, VALUES), *places = vector_of(packing, PLACES);
    struct entries *entries = allocate_raw(sizeof *entries, err);
    struct threshold threshold = {0, values->count};
    size_t written = 0, waiting = 0;
    bool done = entries && (!places || find_threshold(change, &threshold, entries->chosen, err));
    for (struct slice slice = {0}; done && slice_next(packing.tensor, &slice);) {
        float *fresh = entries->chosen + waiting;
        if (!(done = read_change(change, slice, fresh, err)))
            break;
        const struct slice taken = {written + waiting,
                                    places ? keep_largest(entries, fresh, slice.count, &threshold)
                                           : slice.count};
        waiting += taken.count;
        const struct slice ready = {
            written, written + waiting == values->count ? waiting : waiting / BLOCK * BLOCK};
        quantize(entries, ready.count);
        done = (!places || (tensor_write(places, taken, entries->places, err) &&
                            tensor_write(vector_of(packing, SIZES), units_of(slice, PIECE),
                                         entries->counts, err))) &&
               (ready.count == 0 || (tensor_write(values, ready, entries->values, err) &&
                                     tensor_write(vector_of(packing, SCALES),
                                                  units_of(ready, BLOCK), entries->scales, err)));
        written += ready.count;
        waiting -= ready.count;
        memmove(entries->chosen, entries->chosen + ready.count, waiting * sizeof(float));
    }
    free(entries);
    return done;
}

static bool fail_places(struct packing packing, struct error *err)
{
    return fail_damaged(err, "the places of tensor %s are out of order or of range",
                        packing.tensor->name);
}

/* Reads those of a slice, which begin at `own->first`, and counts them. */
static bool read_places(struct packing packing, struct slice slice, struct entries *entries,
                        struct slice *own, struct error *err)
{
    const struct tensor *places = vector_of(packing, PLACES);
    const struct slice pieces = units_of(slice, PIECE);
    if (!tensor_read(vector_of(packing, SIZES), pieces, entries->counts, err))
        return false;
    own->count = 0;
    for (size_t piece = 0; piece < pieces.count; piece++)
        own->count += entries->counts[piece];
    const size_t left = places->count - own->first;
    const bool is_last = slice.first + slice.count == packing.tensor->count;
    if (own->count > min_size(left, slice.count) || (is_last && own->count < left))
        return fail_places(packing, err);
    return tensor_read(places, *own, entries->places, err);
}

static bool unpack(struct packing packing, struct slice slice, size_t *cursor, double *values,
                   struct error *err)
{
    const bool is_sparse = vector_of(packing, PLACES);
    struct entries *entries = allocate_raw(sizeof *entries, err);
    struct slice own = {*cursor, slice.count};
    bool done = entries && (!is_sparse || read_places(packing, slice, entries, &own, err)) &&
                tensor_read(vector_of(packing, VALUES), own, entries->values, err) &&
                tensor_read(vector_of(packing, SCALES), units_of(own, BLOCK), entries->scales, err);
    for (size_t i = 0, pieces = 0, end = 0, least = 0; done && i < own.count; i++) {
        while (is_sparse && i == end)
            end += entries->counts[pieces++];
        const size_t element = is_sparse ? (pieces - 1) * PIECE + entries->places[i] : i;
        done = (element >= least && element < slice.count) || fail_places(packing, err);
        least = element + 1;
        /* A zero changes no bit, not even of -0. */
        if (done && entries->values[i] != 0)
            values[element] +=
                entries->values[i] * (double)entries->scales[(own.first % BLOCK + i) / BLOCK];
    }
    *cursor += own.count;
    free(entries);
    return done;
}

const struct stage int8_stage = {"int8", is_int8, .declare = declare, pack, unpack},
                   topk_stage = {"topk", is_topk, .declare = declare, pack, unpack};
