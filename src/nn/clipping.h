/* The backward pass of DP-SGD (Abadi et al., 2016), for a network whose cpu `clips`.
 *
 * One pass back through the inputs' gradients finds the norm of each image's whole gradient. A
 * layer with few weights makes each image's gradient on the way, and those are then scaled and
 * summed. One with many is *replayed*: it finds the norms without the gradients, and takes its
 * usual backward pass once its output's gradient has been scaled (Bu et al., 2023). */
#pragma once

#include "nn/network.h"

struct clipping {
    double norm;  /* A longer gradient is scaled down to this... */
    double share; /* ...and each is then multiplied by this. */
    float *sum;   /* Laid out like the network's values. */
};

/* From output->gradient, which is that of each image's own loss, adds to the sum. If any
 * image's gradient is not finite, it adds none and returns false. */
bool network_add_clipped(struct network *network, struct clipping clipping);

/* Moves that sum to the parameters' gradients, and leaves zeros. */
void network_take_sum(struct network *network, float *sum);
