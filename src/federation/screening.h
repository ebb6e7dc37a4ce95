/* What becomes of a round's outliers. The verdict rests on the updates and their parent alone, so
 * every leader comes to the same. */
#pragma once

#include "aggregate/outliers.h"
#include "federation/chain.h"

/* `contributors` has an entry for each of the updates, whose `excess` this fills in. Gives the
 * entries that may be combined, or NULL if all may; release them. Fails where an outlier can
 * neither be combined nor set aside. */
bool screen_updates(const struct chain *chain, const struct strategy_options *strategy,
                    struct measured_update *updates, const json_t *contributors, json_t **kept,
                    struct error *err);

/* Under masks, only their mean can be judged. */
bool screen_mean(const struct chain *chain, const struct checkpoint *mean, struct error *err);
