/* The last models' ROC, precision-recall and calibration curves. */
#pragma once

#include "report/study.h"

/* Adds them to a list as in curves.h. A single group has a line for each class in one plot, and
 * several have a plot for each class. */
bool add_class_curves(json_t *list, const struct panel *panel, struct error *err);
