/* Optimizer steps, as PyTorch computes them. The compiler vectorises these loops as they are. */
#include <math.h>

#include "kernels/vector.h"

static void adam(float *restrict weights, const float *restrict gradients, float *restrict first,
                 float *restrict second, const struct step_options *update, size_t count)
{
    const struct step_options step = *update;
    for (size_t i = 0; i < count; i++) {
        float gradient = gradients[i] + step.decay * weights[i];
        first[i] += (gradient - first[i]) * (float)(1 - ADAM_BETA1);
        second[i] = second[i] * (float)ADAM_BETA2 + gradient * gradient * (float)(1 - ADAM_BETA2);
        float spread = sqrtf(second[i]) * step.correction + (float)ADAM_EPSILON;
        weights[i] = weights[i] * step.shrink - step.rate * first[i] / spread;
    }
}

static void sgd(float *restrict weights, const float *restrict gradients, float *restrict velocity,
                const struct step_options *update, size_t count)
{
    const struct step_options step = *update;
    for (size_t i = 0; i < count; i++) {
        float direction = gradients[i] + step.decay * weights[i];
        if (velocity) {
            velocity[i] = velocity[i] * step.momentum + direction;
            direction = step.nesterov ? direction + step.momentum * velocity[i] : velocity[i];
        }
        weights[i] -= step.rate * direction;
    }
}

const struct update_kernels EXPORTED(update) = {.adam = adam, .sgd = sgd};
