/* Removing what no restart needs. It is never a reason to fail, and touches only this run's files.
 */
#pragma once

#include "federation/run.h"

enum cleaning {
    CLEAN_ALL,
    CLEAN_ONE_ROUND, /* What has become old since the round before. */
};

void clean_old_rounds(const struct run *run, const struct federation_options *options,
                      enum cleaning extent);
