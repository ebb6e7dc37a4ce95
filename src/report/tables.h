/* The report's tables, whatever they are then written as. Each is {caption, notes, rows}, where the
 * first row is the head and every cell is text. A matrix also has `shade`: its largest value. */
#pragma once

#include "report/markup.h"
#include "report/study.h"

/* Those of a panel: a row for each group; the clinical ones; then, by site and for cross_site. A
 * simulation's clients are listed only `in_full`. NULL if memory is short. */
json_t *panel_tables(const struct panel *panel, bool in_full);

/* Those of every cohort and panel. */
bool write_tables(FILE *out, const struct study *study, table_writer *write, struct error *err);
