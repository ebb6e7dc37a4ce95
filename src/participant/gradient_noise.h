/* The noise of DP-SGD, for every kind of trainer. */
#pragma once

#include "federation/trainer.h"
#include "privacy/noise.h"

/* Adds it to the gradient of each parameter outside the frozen blocks. It goes in the state dict's
 * order, so the same secret gives every trainer the same. `room` grows as needed. */
bool add_gradient_noise(const struct trainer *trainer, size_t frozen_blocks, struct secret seed,
                        double deviation, struct bytes *room, struct error *err);
