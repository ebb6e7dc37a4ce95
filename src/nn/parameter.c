#include "nn/parameter.h"

#include <string.h>

size_t parameter_index(const struct parameter *parameter, size_t output, size_t input, size_t tap)
{
    const size_t row = input * parameter->flat_taps + tap % parameter->flat_taps;
    return tap / parameter->flat_taps * parameter_tap_size(parameter) +
           (output / BLOCK * parameter->inputs + row) * BLOCK + output % BLOCK;
}

typedef float quad
    __attribute__((vector_size(4 * sizeof(float)), aligned(sizeof(float)), may_alias));

/* to[column][row] = from[row][column]. The lines can lie a power of two apart, and so compete for
 * one set of the cache: each is read or written at one go. */
static void transpose_lines(float *const *to, float *const *from, size_t rows, size_t columns)
{
    if (rows < BLOCK || columns < BLOCK) {
        for (size_t column = 0; column < columns; column++)
            for (size_t row = 0; row < rows; row++)
                to[column][row] = from[row][column];
        return;
    }
    quad square[BLOCK][BLOCK / 4];
    for (size_t row = 0; row < BLOCK; row++)
        memcpy(square[row], from[row], sizeof *square);
    for (size_t left = 0; left < BLOCK / 4; left++) {
        for (size_t row = 0; row < BLOCK; row += 4) {
            const quad a = square[row][left], b = square[row + 1][left], c = square[row + 2][left],
                       d = square[row + 3][left];
            for (size_t i = 0; i < 4; i++)
                *(quad *)(to[4 * left + i] + row) = (quad){a[i], b[i], c[i], d[i]};
        }
    }
}

static void convert(const struct parameter *parameter, float *packed, float *plain, bool packs)
{
    const size_t taps = parameter->taps, row = parameter->inputs * taps,
                 tap_size = parameter_tap_size(parameter);
    for (size_t output = 0; output < parameter->outputs; output += BLOCK) {
        const size_t outputs = min_size(BLOCK, parameter->outputs - output);
        float *first_tap = packed + output * parameter->inputs, *ours[BLOCK], *theirs[BLOCK];
        for (size_t at = 0, tap = 0; at < row; at += BLOCK) {
            const size_t count = min_size(BLOCK, row - at);
            for (size_t i = 0; i < count; i++) {
                ours[i] = first_tap + tap * tap_size;
                __builtin_prefetch(ours[i] + BLOCK, 0, 2);
                tap = tap + 1 < taps ? tap + 1 : 0;
                first_tap += tap == 0 ? BLOCK : 0;
            }
            for (size_t i = 0; i < outputs; i++)
                theirs[i] = plain + (output + i) * row + at;
            if (packs)
                transpose_lines(ours, theirs, outputs, count);
            else
                transpose_lines(theirs, ours, count, outputs);
        }
    }
}

void parameter_pack(const struct parameter *parameter, float *packed, const float *plain)
{
    convert(parameter, packed, (float *)plain, true);
}

void parameter_unpack(const struct parameter *parameter, float *plain, const float *packed)
{
    convert(parameter, (float *)packed, plain, false);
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
