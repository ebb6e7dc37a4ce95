/* A graph, run by the GPU's kernels. The passes only queue work, so they can be recorded. */
#pragma once

#include "engine/gpu/layer.h"

/* Fill in the members up to `rough` first. */
bool gpu_network_plan(struct gpu_network *self, struct error *err);

/* From the first layer's data to the output's. In training, dropout reads `picks`. */
void gpu_network_forward(struct gpu_network *self, size_t batch, bool is_training);

/* Batch norm counts its batches on the host, so this goes with each forward pass in training. */
void gpu_network_count_batch(const struct gpu_network *self, size_t batch);

/* From the output's gradient, overwrites the gradient of every parameter that trains. */
void gpu_network_backward(struct gpu_network *self, size_t batch);
