/* Kernels that treat each channel on its own: batch norm, residual sums and activations. */
#include <string.h>

#include "kernels/vector.h"

/* e^x = 2^n * e^r with |r| <= ln(2) / 2, where six terms of the series leave 2e-7 of error. */
INLINE vector exponential(vector x)
{
    const float rounder = 0x1.8p23F; /* Adding it leaves the nearest integer in the low bits. */
    x = smaller(splat(80), larger(splat(-80), x));
    vector shifted = x * 1.44269504F + rounder;
    vector n = shifted - rounder;
    vector r = x - n * 0.693359375F + n * 2.12194440e-4F; /* ln(2), in two parts. */
    vector series = 1.0F / 120 + r * (1.0F / 720);
    series = 1 + r * (1 + r * (0.5F + r * (1.0F / 6 + r * (1.0F / 24 + r * series))));
    return series * (vector)(((words)shifted + 127) << 23);
}

INLINE vector sigmoid(vector z)
{
    return 1 / (1 + exponential(-z));
}

/* The standard normal distribution at z. */
struct normal {
    vector density, below;
};

/* The tail is Abramowitz and Stegun's 26.2.17, which is within 8e-8. */
INLINE struct normal normal(vector z)
{
    const vector density = 0.398942280F * exponential(-0.5F * z * z);
    const vector t = 1 / (1 + 0.2316419F * larger(z, -z));
    const vector series = 1.781477937F + t * (-1.821255978F + t * 1.330274429F);
    const vector tail = density * t * (0.319381530F + t * (-0.356563782F + t * series));
    return (struct normal){density, choose(z < 0, tail, 1 - tail)};
}

/* A curve that rises from 0 to 1, as 1/2 + z p(z^2) / q(z^2) between -limit and limit. The
 * coefficients minimise the largest error, and make it meet 0 and 1 at the limits. */
struct ramp {
    float limit, p[3], q[3];
};

static const struct ramp sigmoid_ramp = {12,
                                         {0.249986363F, 7.07003685e-3F, 2.20878328e-5F},
                                         {0.111572754F, 1.06184868e-3F, 7.84019125e-7F}};
static const struct ramp normal_ramp = {4.3F,
                                        {0.398811087F, 3.87905653e-2F, 2.74868254e-3F},
                                        {0.262793647F, 2.67216209e-2F, 4.24744495e-4F}};
static const struct ramp gelu_slope_ramp = {4.2F,
                                            {0.797356772F, -1.99263444e-2F, 1.2233141e-2F},
                                            {0.305722855F, 4.49767738e-2F, 2.79322855e-3F}};

INLINE vector ramp_at(struct ramp ramp, vector z)
{
    z = smaller(splat(ramp.limit), larger(splat(-ramp.limit), z));
    const vector u = z * z;
    return 0.5F + z * (ramp.p[0] + u * (ramp.p[1] + u * ramp.p[2])) /
                      (1 + u * (ramp.q[0] + u * (ramp.q[1] + u * ramp.q[2])));
}

INLINE vector activate(vector z, enum activation activation)
{
    switch (activation) {
    case RELU:
        return larger(splat(0), z);
    case SILU:
        return z / (1 + exponential(-z));
    case SIGMOID:
        return sigmoid(z);
    case GELU:
        return z * normal(z).below;
    case TANH:
        return 2 * sigmoid(2 * z) - 1;
    case ROUGH_SILU:
        return z * ramp_at(sigmoid_ramp, z);
    case ROUGH_GELU:
        return z * ramp_at(normal_ramp, z);
    default:
        return z;
    }
}

INLINE vector times_slope(vector dy, vector z, enum activation activation)
{
    const vector gate = activation == ROUGH_SILU ? ramp_at(sigmoid_ramp, z)
                                                 : sigmoid(activation == TANH ? 2 * z : z);
    switch (activation) {
    case RELU:
        return choose(z > 0, dy, splat(0));
    case SILU:
    case ROUGH_SILU:
        return dy * gate * (1 + z * (1 - gate));
    case SIGMOID:
        return dy * gate * (1 - gate);
    case GELU:
        return dy * (normal(z).below + z * normal(z).density);
    case TANH:
        return dy * 4 * gate * (1 - gate);
    case ROUGH_GELU:
        return dy * ramp_at(gelu_slope_ramp, z);
    default:
        return dy;
    }
}

/* A slab is summed in single precision and the slabs in double, so long planes stay accurate. */
struct slab_sums {
    vector plain[VECTORS_PER_BLOCK], weighted[VECTORS_PER_BLOCK];
};

INLINE void add_slab(struct channel_sums *sums, struct slab_sums slab)
{
    float plain[BLOCK], weighted[BLOCK];
    memcpy(plain, slab.plain, sizeof plain);
    memcpy(weighted, slab.weighted, sizeof weighted);
    for (size_t i = 0; i < BLOCK; i++) {
        sums->plain[i] += plain[i];
        sums->weighted[i] += weighted[i];
    }
}

#define FOR_EACH_ROW(at, slab, plane)                                                         \
    for (size_t(at) = (slab) * (plane).stride, end = (at) + (plane).rows * BLOCK; (at) < end; \
         (at) += BLOCK)

static void moments(struct channel_sums *sums, const float *x, const float *pivot,
                    struct plane plane)
{
    *sums = (struct channel_sums){0};
    for (size_t slab = 0; slab < plane.slabs; slab++) {
        struct slab_sums partial = {0};
        FOR_EACH_ROW (at, slab, plane) {
            UNROLL
            for (size_t v = 0; v < VECTORS_PER_BLOCK; v++) {
                vector distance = load(x + at + v * LANES) - load(pivot + v * LANES);
                partial.plain[v] += distance;
                partial.weighted[v] += distance * distance;
            }
        }
        add_slab(sums, partial);
    }
}

INLINE vector centred(const struct channel_map *map, size_t at, size_t lane)
{
    return load(map->x + at + lane) - load(map->mean + lane);
}

INLINE vector mapped(const struct channel_map *map, size_t at, size_t lane)
{
    vector z = centred(map, at, lane) * load(map->scale + lane) + load(map->shift + lane);
    return map->residual ? z + load(map->residual + at + lane) : z;
}

/* The maps are passed by value below: a private copy can stay in registers across the stores. */
INLINE void apply_with(float *y, struct channel_map map, struct plane plane,
                       enum activation activation)
{
    const size_t cached_rows = 40000; /* A larger plane would not stay until it is read. */
    const bool streams = y != map.x && plane.slabs * plane.rows > cached_rows;
    for (size_t slab = 0; slab < plane.slabs; slab++) {
        FOR_EACH_ROW (at, slab, plane) {
            UNROLL
            for (size_t lane = 0; lane < BLOCK; lane += LANES) {
                const vector value = activate(mapped(&map, at, lane), activation);
                if (streams)
                    stream(y + at + lane, value);
                else
                    store(y + at + lane, value);
            }
        }
    }
    if (streams)
        end_streams();
}

static void apply(float *y, const struct channel_map *map, struct plane plane)
{
    UNROLL
    for (int constant = IDENTITY; constant < ACTIVATIONS; constant++)
        if ((int)map->activation == constant)
            apply_with(y, *map, plane, (enum activation)constant);
}

INLINE void differentiate_with(struct channel_sums *sums, float *dy, struct channel_map map,
                               struct plane plane, enum activation activation)
{
    const size_t ahead = 1024; /* By now a large plane has left the cache. */
    for (size_t slab = 0; slab < plane.slabs; slab++) {
        struct slab_sums partial = {0};
        FOR_EACH_ROW (at, slab, plane) {
            __builtin_prefetch(dy + at + ahead, 0, 2);
            __builtin_prefetch(map.x + at + ahead, 0, 2);
            UNROLL
            for (size_t v = 0; v < VECTORS_PER_BLOCK; v++) {
                size_t lane = v * LANES;
                vector dz = times_slope(load(dy + at + lane), mapped(&map, at, lane), activation);
                partial.plain[v] += dz;
                partial.weighted[v] += dz * centred(&map, at, lane);
                if (activation != IDENTITY)
                    store(dy + at + lane, dz);
            }
        }
        add_slab(sums, partial);
    }
}

static void differentiate(struct channel_sums *sums, float *dy, const struct channel_map *map,
                          struct plane plane)
{
    *sums = (struct channel_sums){0};
    UNROLL
    for (int constant = IDENTITY; constant < ACTIVATIONS; constant++)
        if ((int)map->activation == constant)
            differentiate_with(sums, dy, *map, plane, (enum activation)constant);
}

static void batch_norm_backward(float *dx, const float *dy, const float *factor,
                                const struct channel_map *map, struct plane plane)
{
    struct channel_map copy = *map;
    copy.residual = NULL;
    for (size_t slab = 0; slab < plane.slabs; slab++) {
        FOR_EACH_ROW (at, slab, plane) {
            UNROLL
            for (size_t lane = 0; lane < BLOCK; lane += LANES)
                store(dx + at + lane,
                      load(dy + at + lane) * load(factor + lane) + mapped(&copy, at, lane));
        }
    }
}

const struct channel_kernels EXPORTED(channel) = {
    .moments = moments,
    .apply = apply,
    .differentiate = differentiate,
    .batch_norm_backward = batch_norm_backward,
};
