/* FedBuff (Nguyen et al., 2022): a change counts for less, the older the model that it was made
 * from. */
#pragma once

#include "checkpoint/checkpoint.h"

/* Turns a model that was trained from `base`, so many rounds before `newest`, into one that can be
 * averaged with those trained from `newest`. All three are in memory, and of one layout. */
void rebase_stale_update(struct checkpoint *update, const struct checkpoint *base,
                         const struct checkpoint *newest, int64_t staleness);
