/* The activations, and their slopes. */
#pragma once

#include "kernels/vector.h"

INLINE vector clamp(vector z, vector least, vector most)
{
    return smaller(most, larger(least, z));
}

/* e^x = 2^n * e^r with |r| <= ln(2) / 2, where six terms of the series leave 2e-7 of error. */
INLINE vector exponential(vector x)
{
    const float rounder = 0x1.8p23F; /* Adding it leaves the nearest integer in the low bits. */
    x = clamp(x, splat(-80), splat(80));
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
    z = clamp(z, splat(-ramp.limit), splat(ramp.limit));
    const vector u = z * z;
    return 0.5F + z * (ramp.p[0] + u * (ramp.p[1] + u * ramp.p[2])) /
                      (1 + u * (ramp.q[0] + u * (ramp.q[1] + u * ramp.q[2])));
}

INLINE vector hard_sigmoid(vector z)
{
    return clamp(z * (1.0F / 6) + 0.5F, splat(0), splat(1));
}

/* tanh(softplus(z)) */
INLINE vector mish_gate(vector z)
{
    const vector e = exponential(smaller(splat(20), z)), n = e * (e + 2);
    return n / (n + 2);
}

/* Of sqrt(8 / pi) (z + 0.044715 z^3). */
INLINE vector gelu_gate(vector z)
{
    return sigmoid(z * (1.595769122F + 0.071354816F * z * z));
}

/* For what is too rare to earn a series of its own. */
INLINE vector by_lanes(float (*function)(float), vector z)
{
    for (size_t lane = 0; lane < LANES; lane++)
        z[lane] = function(z[lane]);
    return z;
}

INLINE vector activate(vector z, enum activation activation, vector alpha, float beta)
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
    case LEAKY_RELU:
    case PRELU:
        return choose(z > 0, z, z * alpha);
    case CLAMP:
        return clamp(z, alpha, splat(beta));
    case HARDSWISH:
        return z * hard_sigmoid(z);
    case ELU:
        return choose(z > 0, z, alpha * (exponential(z) - 1));
    case HARDSIGMOID:
        return hard_sigmoid(z);
    case MISH:
        return z * mish_gate(z);
    case GELU_TANH:
        return z * gelu_gate(z);
    case SOFTPLUS:
        return larger(splat(0), z) + by_lanes(log1pf, exponential(smaller(z, -z)));
    case ABSOLUTE:
        return larger(z, -z);
    case EXPONENTIAL:
        return by_lanes(expf, z);
    case LOGARITHM:
        return by_lanes(logf, z);
    case SQUARE_ROOT:
        return square_root(z);
    case RECIPROCAL:
        return 1 / z;
    default:
        return z;
    }
}

/* For the activations that are built on a sigmoid. */
INLINE vector gated_slope(vector dy, vector z, enum activation activation)
{
    const vector gate = activation == ROUGH_SILU  ? ramp_at(sigmoid_ramp, z)
                        : activation == GELU_TANH ? gelu_gate(z)
                                                  : sigmoid(activation == TANH ? 2 * z : z);
    switch (activation) {
    case SIGMOID:
        return dy * gate * (1 - gate);
    case TANH:
        return dy * 4 * gate * (1 - gate);
    case MISH:
        return dy * (mish_gate(z) + z * gate * (1 - mish_gate(z) * mish_gate(z)));
    case GELU_TANH:
        return dy * gate * (1 + z * (1 - gate) * (1.595769122F + 0.214064449F * z * z));
    case SOFTPLUS:
        return dy * gate;
    default:
        return dy * gate * (1 + z * (1 - gate));
    }
}

INLINE vector times_slope(vector dy, vector z, enum activation activation, vector alpha, float beta)
{
    switch (activation) {
    case RELU:
        return choose(z > 0, dy, splat(0));
    case SILU:
    case ROUGH_SILU:
    case SIGMOID:
    case TANH:
    case MISH:
    case GELU_TANH:
    case SOFTPLUS:
        return gated_slope(dy, z, activation);
    case GELU:
        return dy * (normal(z).below + z * normal(z).density);
    case ROUGH_GELU:
        return dy * ramp_at(gelu_slope_ramp, z);
    case LEAKY_RELU:
    case PRELU:
        return choose(z > 0, dy, dy * alpha);
    case CLAMP:
        return choose((z > alpha) & (z < beta), dy, splat(0));
    case HARDSWISH:
        return choose(z <= -3, splat(0), choose(z < 3, dy * (z * (1.0F / 3) + 0.5F), dy));
    case ELU:
        return choose(z > 0, dy, dy * alpha * exponential(z));
    case HARDSIGMOID:
        return choose((z > -3) & (z < 3), dy * (1.0F / 6), splat(0));
    case ABSOLUTE:
        return choose(z > 0, dy, choose(z < 0, -dy, splat(0)));
    case EXPONENTIAL:
        return dy * by_lanes(expf, z);
    case LOGARITHM:
        return dy / z;
    case SQUARE_ROOT:
        return dy * 0.5F / square_root(z);
    case RECIPROCAL:
        return -dy / (z * z);
    default:
        return dy;
    }
}
