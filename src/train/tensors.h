/* Between a model's arrays and checkpoints, which are in PyTorch's order. */
#pragma once

#include "nn/weights.h"

/* The model's state dict, filled with zeros. */
struct checkpoint *state_dict_create(const struct model_weights *weights, struct error *err);

/* Borrows the model's names. Release whether it succeeds or not. */
bool layout_of_weights(struct layout *layout, const struct model_weights *weights,
                       struct error *err);
void layout_release(struct layout *layout);

/* For the model's values, or an array laid out like them, such as an optimizer's moments: a
 * tensor "<prefix><name>" for each parameter. They pass over one that is absent. A counter is not
 * in the array, but in the weights. */
void shadow_export(struct checkpoint *checkpoint, const char *prefix,
                   const struct model_weights *weights, const float *array);
void shadow_import(const struct checkpoint *checkpoint, const char *prefix,
                   const struct model_weights *weights, float *array);
