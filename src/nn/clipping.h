/* The backward pass of DP-SGD (Abadi et al., 2016), for a network whose cpu `clips`.
 *
 * One pass back through the inputs' gradients finds the norm of each image's whole gradient. A
 * layer with few weights makes each image's gradient on the way, and those are then scaled and
 * summed. One with many is *replayed*: it finds the norms without the gradients, and takes its
 * usual backward pass once its output's gradient has been scaled (Bu et al., 2023).
 *
 * A *unit* is the images that are clipped together: one, or all of a person's. */
#pragma once

#include "nn/network.h"

struct clipping {
    double norm;            /* A longer gradient is scaled down to this... */
    double share;           /* ...and each is then multiplied by this. */
    float *sum;             /* Laid out like the network's values. */
    const uint8_t *leaders; /* For each image, the first of its unit. The others follow that. */
};

/* From output->gradient, which is that of each image's own loss, adds to the sum. If any
 * image's gradient is not finite, it adds none and returns false. */
bool network_add_clipped(struct network *network, struct clipping clipping);

/* For a unit that has plain passes to itself. Each but its last adds its gradient to `earlier`.
 * The last takes that out again, unless it is NULL, and adds the whole to the sum: clipped, and
 * only if it is finite. */
void network_add_part(struct network *network, float *earlier);
void network_add_unit(struct network *network, float *earlier, struct clipping clipping);

/* Moves that sum to the parameters' gradients, and leaves zeros. */
void network_take_sum(struct network *network, float *sum);
