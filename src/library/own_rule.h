/* Hands the caller's own rule whole tensors, one name at a time. */
#pragma once

#include "aggregate/reduce.h"

/* An own_rule's function, whose context is the caller's fedavg_trainer. */
bool apply_own_rule(void *calls, const struct reduction *models, size_t tensor, struct error *err);
