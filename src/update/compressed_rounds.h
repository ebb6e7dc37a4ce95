/* Compression in both directions of a round: a transform for the updates, and the same for the
 * change of the global model. */
#pragma once

#include "update/compression.h"
#include "update/transform.h"

/* In the order of the way out. Ends with NULL. */
extern const struct transform *const transforms[];

/* Room for that change. The server state needs compression_declare_unsent(). */
struct checkpoint *change_create(const struct config *config, const struct checkpoint *model,
                                 struct error *err);

/* Packs the way from `parent` to `model`, which then becomes what the change gives. */
bool change_make(struct checkpoint *change, struct checkpoint *model,
                 const struct checkpoint *parent, struct checkpoint *server_state,
                 struct error *err);
