/* The roles that a tensor's name and type would not give, as a model's metadata records them. */
#pragma once

#include "checkpoint/checkpoint.h"

#define ROLES_KEY "tensor_roles"

/* Leaves the key out if every role is the guessed one. */
bool roles_write(struct checkpoint *checkpoint, struct error *err);
bool roles_read(struct checkpoint *checkpoint, struct error *err);

/* Between checkpoints of the same layout. */
void roles_copy(struct checkpoint *to, const struct checkpoint *from);
