/* A classifier's figures with their intervals: in all, by class, at thresholds, and as differences.
 */
#pragma once

#include "report/study.h"

/* Takes over a list of tables, and appends those that the panel has figures for. */
json_t *with_clinical_tables(json_t *tables, const struct panel *panel);
