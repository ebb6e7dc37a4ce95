/* Combining a round's updates from their files, all at once: for a model that is not held in
 * memory, and for a rule that needs every update. */
#pragma once

#include "federation/chain.h"

/* `contributors` lists updates that have been checked. ERROR_STALE if a file has changed since, and
 * ERROR_DIVERGED if the result is not finite. */
bool recombine(const struct chain *chain, struct strategy_options options,
               const json_t *contributors, struct global_model result, struct error *err);
