/* Figures by epoch: a line for each group of a panel, with a band for its seeds. */
#pragma once

#include "report/study.h"

/* A list of {name, svg}: the name is fit for a file. What no run has recorded is left out. */
json_t *panel_curves(const struct panel *panel, const struct histories *all, struct error *err);
