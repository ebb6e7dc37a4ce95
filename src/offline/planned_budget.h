/* The budget of a run that has not begun, from its config. */
#pragma once

#include "base/json.h"
#include "config/config.h"
#include "privacy/ledger.h"

/* What its private_dir has spent so far. Leaves the ledger alone if the config keeps none. */
bool ledger_of_config(const struct config *config, struct ledger *ledger, struct error *err);

/* For the id that spends most. With `samples` 0, they are counted in data_path if they matter. */
json_t *planned_budget(const struct config *config, size_t samples, struct error *err);
