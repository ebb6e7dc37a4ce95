/* Hands the caller's own rule whole tensors, one name at a time. */
#pragma once

#include "aggregate/combine.h"

/* An own_rule's function, whose context is the caller's fedavg_trainer. */
bool apply_own_rule(void *calls, const struct combined_models *models, size_t tensor,
                    struct error *err);
