/* One training step of an exported model, laid open so that it can be held against PyTorch's. */
#pragma once

#include "worker/described_engine.h"

/* Reads `input` and `target` from one file, and writes another; see --step in fedavg_bench(1). */
bool single_step(const struct config *config, struct engine_options options, const char *from,
                 const char *to, struct error *err);
