/* Removing what no restart needs. It is never a reason to fail, and touches only this run's files.
 */
#pragma once

#include "run/run.h"

enum cleaning {
    CLEAN_ALL,
    CLEAN_ONE_ROUND, /* What has become old since the round before. */
};

void clean_old_rounds(const struct run *run, const struct federation_options *options,
                      enum cleaning extent);

/* Removes the signatures that killed workers have left without a file. It looks at all that the run
 * keeps, so it is for a restart and for the end. */
void clean_signatures(const struct run *run, const struct federation_options *options);
