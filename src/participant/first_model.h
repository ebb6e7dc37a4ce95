/* The first model goes out without noise or masks, so it must not have learnt from any site's data.
 * A caller's own weights may have. They are published only once another site has shown the same. */
#pragma once

#include "federation/federation.h"
#include "federation/trainer.h"

struct first_model {
    struct federation *federation;
    const struct trainer *trainer;
    struct hex hash;  /* Of the caller's weights. */
    json_t *outdated; /* The tokens of those who had left. Its owner releases it. */
};

/* Has `initial` filled by the trainer, with the epsilon of init_from, and after any such witness.
 */
void first_model_protect(struct first_model *self, struct federation *federation,
                         const struct trainer *trainer, struct initial_model *initial);
