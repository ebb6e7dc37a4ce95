/* compression: int8 and topk. The change from a base goes out as 8-bit values with a scale for each
 * block: all of it, or only its largest entries with their places. What that loses is added to the
 * next change (error feedback). Statistics, counters and small tensors go as they are. */
#pragma once

#include "checkpoint/checkpoint.h"

/* Of the F32 tensors, in a client's or the server's state, that hold what has not been sent. */
#define UNSENT_PREFIX "unsent."

/* Adds the tensors that carry `fraction` of a change of `model`. */
bool compression_declare(const struct checkpoint *model, double fraction, struct checkpoint *packed,
                         struct error *err);
bool compression_declare_unsent(const struct checkpoint *model, struct checkpoint *state,
                                struct error *err);

/* Packs model - base + unsent, and leaves in `state` what unpacking will not give back. */
void compression_pack(struct checkpoint *packed, const struct checkpoint *model,
                      const struct checkpoint *base, struct checkpoint *state);

/* Gives the same bits on every machine. Fails as ERROR_DAMAGED. */
bool compression_unpack(const struct checkpoint *packed, const struct checkpoint *base,
                        struct checkpoint *model, struct error *err);
