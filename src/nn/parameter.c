#include "nn/parameter.h"

/* Visits the elements a square of BLOCK outputs and inputs at a time, so that both orders stay in
 * the cache. */
static inline void convert(const struct parameter *parameter, float *to, const float *from,
                           bool packing)
{
    const size_t inputs = parameter->inputs, taps = parameter->taps;
    const size_t tap_size = parameter_tap_size(parameter);
    for (size_t first = 0; first < parameter->outputs; first += BLOCK) {
        size_t lanes = min_size(BLOCK, parameter->outputs - first);
        for (size_t corner = 0; corner < inputs; corner += BLOCK) {
            size_t rows = min_size(BLOCK, inputs - corner);
            for (size_t lane = 0; lane < lanes; lane++) {
                for (size_t tap = 0; tap < taps; tap++) {
                    size_t plain = ((first + lane) * inputs + corner) * taps + tap;
                    size_t packed = tap * tap_size + first * inputs + corner * BLOCK + lane;
                    for (size_t row = 0; row < rows; row++, plain += taps, packed += BLOCK)
                        to[packing ? packed : plain] = from[packing ? plain : packed];
                }
            }
        }
    }
}

void parameter_pack(const struct parameter *parameter, float *packed, const float *plain)
{
    convert(parameter, packed, plain, true);
}

void parameter_unpack(const struct parameter *parameter, float *plain, const float *packed)
{
    convert(parameter, plain, packed, false);
}

static double draw(struct initializer initializer, struct random *random)
{
    if (initializer.kind == INITIAL_UNIFORM)
        return initializer.size * (2 * random_uniform(random) - 1);
    return initializer.size * (initializer.kind == INITIAL_NORMAL ? random_normal(random) : 1);
}

static void write_identity(struct parameter *filters)
{
    const size_t *shape = filters->shape, area = shape[2] * shape[3];
    const size_t centre = shape[2] / 2 * shape[3] + shape[3] / 2;
    for (size_t output = 0; output < min_size(shape[0], shape[1]); output++) {
        float *first = filters->values + output / BLOCK * filters->inputs * BLOCK + output % BLOCK;
        for (size_t at = 0; at < shape[1] * area; at++)
            first[at % filters->taps * parameter_tap_size(filters) + at / filters->taps * BLOCK] =
                at == output * area + centre ? 1 : 0;
    }
}

void parameter_initialize(struct parameter *parameter, struct random *random)
{
    size_t blocks = divide_up(parameter->outputs, BLOCK), size = parameter_size(parameter);
    for (size_t at = 0; at < size; at += BLOCK) {
        size_t first = at / BLOCK / parameter->inputs % blocks * BLOCK;
        for (size_t lane = 0; lane < min_size(BLOCK, parameter->outputs - first); lane++)
            parameter->values[at + lane] = (float)draw(parameter->initializer, random);
    }
    if (parameter->initializer.identity)
        write_identity(parameter);
    parameter->counter = 0;
}
