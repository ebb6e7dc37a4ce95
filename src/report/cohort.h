/* The statistics of fedavg_data in the report. */
#pragma once

#include "base/json.h"

/* As in tables.h. NULL if memory is short. */
json_t *cohort_table(const json_t *statistics, bool names_directory);

/* Adds the histogram of intensities to a list as in curves.h, if there is one. */
bool cohort_add_plot(json_t *list, const json_t *statistics, struct error *err);
