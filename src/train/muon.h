/* Muon (Jordan et al., 2024): a weight matrix moves along its gradient with the singular values
 * evened out, so that it learns in all directions at once. */
#pragma once

#include "nn/parameter.h"

size_t muon_scratch_floats(const struct parameter *weight);

/* Reads the rate, the momentum and nesterov of `update`. `velocity` is laid out like the weight. */
void muon_step(const struct kernels *kernels, const struct parameter *weight, float *velocity,
               const struct step_options *update, float *scratch);
