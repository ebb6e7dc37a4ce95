/* Kernels that treat each value on its own. A `side` input, or a gradient, may be null. */

FUNCTION float sigmoid(float z)
{
    return 1 / (1 + expf(-z));
}

/* The share of the standard normal distribution that is below z. */
FUNCTION float normal_below(float z)
{
    return 0.5F * erfcf(-0.707106781F * z);
}

FUNCTION float clamped(float z, float least, float most)
{
    return z < least ? least : z > most ? most : z;
}

FUNCTION float softplus(float z)
{
    return z > 20 ? z : log1pf(expf(z));
}

FUNCTION float gelu_gate(float z)
{
    return sigmoid(z * (1.595769122F + 0.071354816F * z * z));
}

FUNCTION float activated(float z, struct curve_arguments curve)
{
    switch (curve.function) {
    case RELU:
        return z < 0 ? 0 : z;
    case SILU:
        return z * sigmoid(z);
    case SIGMOID:
        return sigmoid(z);
    case GELU:
        return z * normal_below(z);
    case TANH:
        return tanhf(z);
    case LEAKY_RELU:
    case PRELU:
        return z > 0 ? z : z * curve.alpha;
    case CLAMP:
        return clamped(z, curve.alpha, curve.beta);
    case HARDSWISH:
        return z * clamped(z / 6 + 0.5F, 0, 1);
    case ELU:
        return z > 0 ? z : curve.alpha * (expf(z) - 1);
    case HARDSIGMOID:
        return clamped(z / 6 + 0.5F, 0, 1);
    case MISH:
        return z * tanhf(softplus(z));
    case GELU_TANH:
        return z * gelu_gate(z);
    case SOFTPLUS:
        return softplus(z);
    case ABSOLUTE:
        return z < 0 ? -z : z;
    case EXPONENTIAL:
        return expf(z);
    case LOGARITHM:
        return logf(z);
    case SQUARE_ROOT:
        return sqrtf(z);
    case RECIPROCAL:
        return 1 / z;
    default:
        return z;
    }
}

FUNCTION float slope_at(float z, struct curve_arguments curve)
{
    switch (curve.function) {
    case RELU:
        return z > 0 ? 1 : 0;
    case SILU:
        return sigmoid(z) * (1 + z * (1 - sigmoid(z)));
    case SIGMOID:
        return sigmoid(z) * (1 - sigmoid(z));
    case GELU:
        return normal_below(z) + z * 0.398942280F * expf(-0.5F * z * z);
    case TANH:
        return 1 - tanhf(z) * tanhf(z);
    case LEAKY_RELU:
    case PRELU:
        return z > 0 ? 1 : curve.alpha;
    case CLAMP:
        return z > curve.alpha && z < curve.beta ? 1 : 0;
    case HARDSWISH:
        return z <= -3 ? 0 : z < 3 ? z / 3 + 0.5F : 1;
    case ELU:
        return z > 0 ? 1 : curve.alpha * expf(z);
    case HARDSIGMOID:
        return z > -3 && z < 3 ? 1.0F / 6 : 0;
    case MISH:
        return tanhf(softplus(z)) + z * sigmoid(z) * (1 - tanhf(softplus(z)) * tanhf(softplus(z)));
    case GELU_TANH:
        return gelu_gate(z) * (1 + z * (1 - gelu_gate(z)) * (1.595769122F + 0.214064449F * z * z));
    case SOFTPLUS:
        return sigmoid(z);
    case ABSOLUTE:
        return z > 0 ? 1.0F : z < 0 ? -1.0F : 0;
    case EXPONENTIAL:
        return expf(z);
    case LOGARITHM:
        return 1 / z;
    case SQUARE_ROOT:
        return 0.5F / sqrtf(z);
    case RECIPROCAL:
        return -1 / (z * z);
    default:
        return 1;
    }
}

FUNCTION struct curve_arguments curve_at(struct map_arguments a, GLOBAL const float *parameters,
                                         uint32_t index)
{
    if (a.weight != ABSENT)
        a.curve.alpha = parameters[a.weight + index % a.channels];
    return a.curve;
}

KERNEL activate(uint32_t count, struct map_arguments a, GLOBAL const float *parameters,
                GLOBAL const float *x, GLOBAL const float *side, GLOBAL float *y)
{
    const uint32_t i = THREAD;
    if (i < count)
        y[i] = activated(x[i] + (side ? side[i] : 0), curve_at(a, parameters, i));
}

/* dx may be dside. With a weight, dy becomes each value's part in that one's gradient. */
KERNEL activate_backward(uint32_t count, struct map_arguments a, GLOBAL const float *parameters,
                         GLOBAL const float *x, GLOBAL const float *side, GLOBAL float *dy,
                         GLOBAL float *dx, GLOBAL float *dside)
{
    const uint32_t i = THREAD;
    if (i >= count)
        return;
    const float z = x[i] + (side ? side[i] : 0),
                dz = dy[i] * slope_at(z, curve_at(a, parameters, i));
    if (a.weight != ABSENT)
        dy[i] *= z > 0 ? 0 : z;
    if (dside)
        store_or_add(dside + i, dz, a.add_to_side);
    if (dx)
        store_or_add(dx + i, dz, a.add);
}

/* gates[image][channel]. */
KERNEL gate(uint32_t count, struct map_arguments a, GLOBAL const float *x,
            GLOBAL const float *gates, GLOBAL float *y)
{
    const uint32_t i = THREAD;
    if (i < count)
        y[i] = x[i] * gates[i / (a.positions * a.channels) * a.channels + i % a.channels];
}

/* A team for each gate. dx may be dgates. */
KERNEL gate_backward(uint32_t count, struct map_arguments a, GLOBAL const float *x,
                     GLOBAL const float *gates, GLOBAL const float *dy, GLOBAL float *dx,
                     GLOBAL float *dgates)
{
    JOIN_TEAM(team, count);
    const struct site site = site_of(team.index, 1, a.channels);
    float sum = 0;
    FOR_EACH_SHARE (team, position, a.positions) {
        const uint32_t at = index_at(site, position, a.positions, a.channels);
        sum += only_if(counts, dy[at] * x[at]);
    }
    sum = team_sum(team, sum);
    if (dgates && team.member == 0)
        store_or_add(dgates + team.index, sum, a.add_to_side);
    for (uint32_t position = team.member; dx && position < a.positions; position += MEMBERS) {
        const uint32_t at = index_at(site, position, a.positions, a.channels);
        store_or_add(dx + at, dy[at] * gates[team.index], a.add);
    }
}

/* What random_bits() gives after so many draws. */
FUNCTION uint32_t random_at(uint64_t state, uint64_t skipped)
{
    uint64_t bits = state + (skipped + 1) * 0x9e3779b97f4a7c15U;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    return (uint32_t)(bits ^ bits >> 31);
}

/* For both passes. It takes the draws in the CPU engine's order, and so drops the same values. */
KERNEL dropout(uint32_t count, struct dropout_arguments a, GLOBAL const struct pick *picks,
               GLOBAL const float *from, GLOBAL float *to)
{
    const uint32_t i = THREAD;
    if (i >= count)
        return;
    const struct site at = site_of(i, a.positions, a.channels);
    const uint64_t block = at.channel / a.block,
                   slab = a.per_position ? block * a.positions + at.position : block,
                   draw = a.per_channel
                              ? (slab * a.images + at.image) * a.block + at.channel % a.block
                              : (uint64_t)at.image;
    const float factor = random_at(picks->random, a.skipped + draw) < a.threshold ? 0 : a.kept;
    store_or_add(to + i, from[i] * factor, a.add);
}
