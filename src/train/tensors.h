/* Between a network's arrays and checkpoints, which are in PyTorch's order. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "nn/model.h"

/* The network's state dict, filled with zeros. */
struct checkpoint *state_dict_create(const struct network *network, struct error *err);
void state_dict_export(const struct network *network, struct checkpoint *state_dict);
void state_dict_import(struct network *network, const struct checkpoint *state_dict);

/* Imports weights that may have been saved by another program: of any float type, under a
 * wrapper's prefix, or with timm's names. If `new_head` is not NULL, a head for another number of
 * classes is passed over and reported there. */
bool state_dict_import_foreign(struct network *network, const struct model *model,
                               const struct checkpoint *checkpoint, bool *new_head,
                               struct error *err);

/* For arrays laid out like the network's weights, such as an optimizer's moments: a tensor
 * "<prefix><name>" for each weight. */
bool shadow_declare(struct checkpoint *checkpoint, const char *prefix,
                    const struct network *network, struct error *err);
void shadow_export(struct checkpoint *checkpoint, const char *prefix, const struct network *network,
                   const float *array);
void shadow_import(const struct checkpoint *checkpoint, const char *prefix,
                   const struct network *network, float *array);

static inline float *shadow_of(const struct checkpoint *checkpoint, const char *prefix,
                               const struct parameter *parameter)
{
    return checkpoint_find_prefixed(checkpoint, prefix, parameter->name)->data;
}
