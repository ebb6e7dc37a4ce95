/* Removing what no restart needs. It is never a reason to fail, and touches only this run's files.
 */
#pragma once

#include "federation/run.h"

void clean_old_rounds(const struct run *run, const struct federation_options *options);
