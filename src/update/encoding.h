/* What every encoder shares. Only large parameters are encoded, and the other tensors go as they
 * are. What encoding loses of a change is added to the next one (error feedback). */
#pragma once

#include "update/stage.h"

/* Of the F32 tensors, in a client's or the server's state, that hold what has not been sent. */
#define UNSENT_PREFIX "unsent."

/* For a model, its base; for sums, NULL. The layout is read for its shapes and roles. */
struct encoding {
    const struct stage *stage;
    const struct checkpoint *layout, *base, *encoded;
};

/* The layout of what carries the change of so many updates. */
struct checkpoint *encoding_outline(const struct stage *stage, const struct config *config,
                                    const struct checkpoint *layout, size_t updates,
                                    struct error *err);
bool encoding_declare_unsent(const struct checkpoint *model, struct checkpoint *state,
                             struct error *err);

/* Fills `encoded`. Sums have no `state`. Fails as ERROR_DIVERGED if the change is not finite. */
bool encoding_pack(struct encoding self, const struct checkpoint *plain,
                   const struct checkpoint *state, struct error *err);

/* A view of what a receiver makes of it, with its metadata. */
struct checkpoint *encoding_unpack(struct encoding self, struct error *err);
