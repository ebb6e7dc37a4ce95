#include "nn/parameter.h"

#include <string.h>

size_t parameter_index(const struct parameter *parameter, size_t output, size_t input, size_t tap)
{
    const size_t row = input * parameter->flat_taps + tap % parameter->flat_taps;
    return tap / parameter->flat_taps * parameter_tap_size(parameter) +
           (output / BLOCK * parameter->inputs + row) * BLOCK + output % BLOCK;
}

/* Both directions go through tiles of up to BLOCK outputs, inputs and taps, so that both orders
 * stay in the cache. Inside a tile, each writes in the order of its target. */
struct tile {
    size_t plain, packed; /* Where it begins. */
    size_t outputs, inputs, taps;
};

static void pack_tile(const struct parameter *parameter, struct tile tile, float *restrict packed,
                      const float *restrict plain)
{
    const size_t taps = parameter->taps, row = parameter->inputs * taps;
    for (size_t input = 0; input < tile.inputs; input++) {
        for (size_t tap = 0; tap < tile.taps; tap++) {
            float *line =
                packed + tile.packed + tap * parameter_tap_size(parameter) + input * BLOCK;
            for (size_t output = 0; output < tile.outputs; output++)
                line[output] = plain[tile.plain + output * row + input * taps + tap];
        }
    }
}

/* The taps can lie a power of two apart, and so compete for one set of the cache. */
static void unpack_tile(const struct parameter *parameter, struct tile tile, float *restrict plain,
                        const float *restrict packed)
{
    const size_t taps = parameter->taps, row = parameter->inputs * taps;
    float lines[BLOCK * BLOCK][BLOCK];
    for (size_t tap = 0; tap < tile.taps; tap++) {
        const float *first = packed + tile.packed + tap * parameter_tap_size(parameter);
        for (size_t input = 0; input < tile.inputs; input++)
            memcpy(lines[input * tile.taps + tap], first + input * BLOCK, sizeof *lines);
    }
    /* With all of its taps, a tile is one stretch of each row. */
    const bool is_whole = tile.taps == taps;
    const size_t stretches = is_whole ? 1 : tile.inputs,
                 length = is_whole ? tile.inputs * taps : tile.taps;
    for (size_t output = 0; output < tile.outputs; output++)
        for (size_t i = 0; i < stretches; i++)
            for (size_t at = 0; at < length; at++)
                plain[tile.plain + output * row + i * taps + at] = lines[i * length + at][output];
}

static inline void convert(const struct parameter *parameter, float *to, const float *from,
                           void (*move)(const struct parameter *, struct tile, float *,
                                        const float *))
{
    const size_t outputs = parameter->outputs, inputs = parameter->inputs, taps = parameter->taps;
    for (size_t output = 0; output < outputs; output += BLOCK) {
        for (size_t input = 0; input < inputs; input += BLOCK) {
            for (size_t tap = 0; tap < taps; tap += BLOCK) {
                const struct tile tile = {
                    (output * inputs + input) * taps + tap,
                    tap * parameter_tap_size(parameter) + output * inputs + input * BLOCK,
                    min_size(BLOCK, outputs - output), min_size(BLOCK, inputs - input),
                    min_size(BLOCK, taps - tap)};
                move(parameter, tile, to, from);
            }
        }
    }
}

void parameter_pack(const struct parameter *parameter, float *packed, const float *plain)
{
    convert(parameter, packed, plain, pack_tile);
}

void parameter_unpack(const struct parameter *parameter, float *plain, const float *packed)
{
    convert(parameter, plain, packed, unpack_tile);
}

/* In pieces, so that single precision loses little. */
double sum_of_squares(const struct kernels *kernels, const float *values, size_t count)
{
    const size_t piece = 256 * BLOCK;
    double total = 0;
    for (size_t at = 0; at < count; at += piece) {
        _Alignas(64) float sums[BLOCK] = {0};
        kernels->window->correlate(sums, values + at, values + at,
                                   min_size(piece, count - at) / BLOCK);
        for (size_t lane = 0; lane < BLOCK; lane++)
            total += sums[lane];
    }
    return total;
}

static double draw(struct initializer initializer, struct random *random)
{
    if (initializer.kind == INITIAL_UNIFORM)
        return initializer.size * (2 * random_uniform(random) - 1);
    return initializer.size * (initializer.kind == INITIAL_NORMAL ? random_normal(random) : 1);
}

static void write_identity(struct parameter *filters)
{
    const size_t *shape = filters->tensor->shape, area = shape[2] * shape[3];
    const size_t centre = shape[2] / 2 * shape[3] + shape[3] / 2;
    for (size_t output = 0; output < min_size(shape[0], shape[1]); output++)
        for (size_t at = 0; at < shape[1] * area; at++)
            filters->values[parameter_index(filters, output, at / area, at % area)] =
                at == output * area + centre ? 1 : 0;
}

void parameter_initialize(struct parameter *parameter, struct random *random)
{
    size_t blocks = divide_up(parameter->outputs, BLOCK), size = parameter_size(parameter);
    for (size_t at = 0; at < size; at += BLOCK) {
        size_t first = at / BLOCK / parameter->inputs % blocks * BLOCK;
        for (size_t lane = 0; lane < min_size(BLOCK, parameter->outputs - first); lane++)
            parameter->values[at + lane] = (float)draw(parameter->tensor->initializer, random);
    }
    if (parameter->tensor->initializer.identity)
        write_identity(parameter);
    parameter->counter = 0;
}
