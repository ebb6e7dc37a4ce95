/* The GPU's kernels are compiled with this file too. */
#ifndef FEDAVG_ACTIVATION_H
#define FEDAVG_ACTIVATION_H

/* The rough ones are for mixed precision: far quicker, and within 3e-4, slopes too. Those after
 * them are rare. The last three are not finite at zero, or their slopes are not. */
enum activation {
    IDENTITY,
    RELU,
    LEAKY_RELU,
    PRELU,
    CLAMP,
    HARDSWISH,
    SILU,
    SIGMOID,
    GELU,
    TANH,
    ROUGH_SILU,
    ROUGH_GELU,
    ELU,
    HARDSIGMOID,
    MISH,
    GELU_TANH,
    SOFTPLUS,
    ABSOLUTE,
    EXPONENTIAL,
    LOGARITHM,
    SQUARE_ROOT,
    RECIPROCAL
};

#endif
