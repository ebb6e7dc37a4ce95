/* Room for tensors that are too large to hold in memory: a file without a name, in TMPDIR. */
#pragma once

#include "checkpoint/slices.h"

/* As checkpoint_allocate() and checkpoint_like(), but with `spills` the zeros are in such a file.
 */
bool checkpoint_make_room(struct checkpoint *checkpoint, bool spills, struct error *err);
struct checkpoint *checkpoint_room(const struct checkpoint *layout, bool spills, struct error *err);
