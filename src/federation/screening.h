/* What becomes of a round's outliers. The verdict rests on the updates and their parent alone, so
 * every leader comes to the same. */
#pragma once

#include "run/run.h"

/* Gives each of an intake's members that is out of line its "excess", and perhaps "set_aside".
 * Returns the others. Fails where an outlier can neither be combined nor set aside. */
json_t *screen_updates(const struct run *run, const struct strategy_options *strategy,
                       json_t *members, struct error *err);
