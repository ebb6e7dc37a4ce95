/* Between a network's arrays and checkpoints, which are in PyTorch's order. */
#pragma once

#include "nn/network.h"

/* The network's state dict, filled with zeros. */
struct checkpoint *state_dict_create(const struct network *network, struct error *err);

/* Borrows the network's names. Release whether it succeeds or not. */
bool layout_of_network(struct layout *layout, const struct network *network, struct error *err);
void layout_release(struct layout *layout);

/* For the network's values, or an array laid out like them, such as an optimizer's moments: a
 * tensor "<prefix><name>" for each parameter. They pass over one that is absent. A counter is not
 * in the array, but in the network. */
void shadow_export(struct checkpoint *checkpoint, const char *prefix, const struct network *network,
                   const float *array);
void shadow_import(const struct checkpoint *checkpoint, const char *prefix,
                   const struct network *network, float *array);
