/* Weights that may have been saved by another program: of any float type, under a wrapper's prefix,
 * or with timm's names. */
#pragma once

#include "nn/model.h"

/* Copies them into a state dict of this layout. If `new_head` is not NULL, a head for another
 * number of classes is passed over and reported there. */
bool foreign_weights_take(struct checkpoint *ours, const struct checkpoint *theirs,
                          const struct layout *layout, const struct model *model, bool *new_head,
                          struct error *err);
