/* A named tensor of the model, kept in the layout that the kernels read. */
#pragma once

#include "base/random.h"
#include "checkpoint/checkpoint.h"
#include "kernels/kernels.h"

struct initializer {
    enum { INITIAL_CONSTANT, INITIAL_UNIFORM, INITIAL_NORMAL } kind;
    double size;   /* The constant, the bound, or the standard deviation. */
    bool identity; /* The first filters of a convolution then each pass on one input. */
};

/* PyTorch stores [outputs][inputs][taps]. Ours is, for each tap, a blocked [inputs][outputs]
 * matrix, with zeros in the padding. A vector has one input and one tap. */
struct parameter {
    char name[96];
    enum tensor_role role;
    size_t rank, shape[4]; /* As PyTorch sees it. */
    size_t outputs, inputs, taps;
    bool *dead_taps; /* Taps that only ever meet padding, so their gradient is zero. May be NULL. */
    struct initializer initializer;
    size_t block;  /* The top-level block of the model that it belongs to. */
    size_t offset; /* Of its values, in any array that is laid out like the model's. */
    float *values, *gradient;
    bool is_replayed; /* Under clipping, its examples' gradients are measured but never made. */
    float *examples;  /* Else room for each one's, laid out like the values. */
    bool has_moved;   /* By the latest pass's fused step. Then its gradient is not stored. */
    int64_t counter;  /* The value of a ROLE_COUNTER, which is a scalar. */
};

static inline size_t parameter_tap_size(const struct parameter *parameter)
{
    return size_product(round_up(parameter->outputs, BLOCK), parameter->inputs);
}

/* In floats, padding included. */
static inline size_t parameter_size(const struct parameter *parameter)
{
    return size_product(parameter_tap_size(parameter), parameter->taps);
}

static inline float *parameter_example(const struct parameter *parameter, size_t image)
{
    return parameter->examples + image * parameter_size(parameter);
}

static inline size_t parameter_elements(const struct parameter *parameter)
{
    return parameter->outputs * parameter->inputs * parameter->taps;
}

static inline bool parameter_tap_is_dead(const struct parameter *parameter, size_t tap)
{
    return parameter->dead_taps && parameter->dead_taps[tap];
}

/* Convert the values, or anything shaped like them, from and to PyTorch's order. */
void parameter_pack(const struct parameter *parameter, float *packed, const float *plain);
void parameter_unpack(const struct parameter *parameter, float *plain, const float *packed);

double sum_of_squares(const struct kernels *kernels, const float *values, size_t count);

void parameter_initialize(struct parameter *parameter, struct random *random);
