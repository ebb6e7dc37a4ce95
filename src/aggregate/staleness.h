/* FedBuff (Nguyen et al., 2022): a change counts for less, the older the model that it was made
 * from. */
#pragma once

#include "checkpoint/checkpoint.h"

struct late_model {
    const struct checkpoint *trained, *base, *newest;
    int64_t staleness; /* The rounds from `base` to `newest`. */
};

/* A view that can be averaged with the models that were trained from the newest. */
struct checkpoint *late_model_rebase(struct late_model late, struct error *err);
