/* A named tensor of the model, kept in the layout that the kernels read. */
#pragma once

#include "base/random.h"
#include "graph/links.h"
#include "kernels/kernels.h"

/* PyTorch stores [outputs][inputs][taps]. Ours is, for each tap, a blocked [inputs][outputs]
 * matrix, with zeros in the padding. A vector has one input and one tap.
 *
 * A node that cannot use a tensor as it lies, or not alone, has a *borrowed* one of its own: for
 * shared weights, grouped or transposed convolution, or one value for all channels. Its values are
 * fetched from the lender before each pass, and its gradient is added to the lender's afterwards.
 */
struct parameter {
    const char *name;
    const struct graph_tensor *tensor;
    const struct node *node; /* NULL if it is only lent, or has no use. */
    enum slot slot;
    enum tensor_role role;
    bool is_matrix, trains;
    size_t outputs, inputs, taps;
    size_t flat_taps; /* A convolution of the input has one tap, with so many rows for each channel.
                         Else 1. */
    bool *dead_taps; /* Taps that only ever meet padding, so their gradient is zero. May be NULL. */
    size_t offset;   /* Of its values, in any array that is laid out like the model's. */
    float *values, *gradient;
    struct parameter *lender;
    struct link_range loans; /* From its lender's values to its own. */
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

/* Of an optional vector. */
static inline float parameter_at(const struct parameter *parameter, size_t channel, float otherwise)
{
    return parameter ? parameter->values[channel] : otherwise;
}

/* Once the batch has been counted. */
static inline double batch_norm_momentum(const struct node *node, const struct parameter *batches)
{
    return node->momentum >= 0 || !batches
               ? node->momentum
               : 1 / (double)(batches->counter > 0 ? batches->counter : 1);
}

/* Where a value lies in some layout. The input is a channel, and the tap one of the node's. */
typedef size_t parameter_layout(const struct parameter *parameter, size_t output, size_t input,
                                size_t tap);
parameter_layout parameter_index;

/* Convert the values, or anything shaped like them, from and to PyTorch's order. */
void parameter_pack(const struct parameter *parameter, float *packed, const float *plain);
void parameter_unpack(const struct parameter *parameter, float *plain, const float *packed);

double sum_of_squares(const struct kernels *kernels, const float *values, size_t count);

void parameter_initialize(struct parameter *parameter, struct random *random);
