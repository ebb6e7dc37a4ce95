/* min_cell: what a site leaves out of scores that go unmasked. */
#pragma once

#include "evaluate/cases.h"
#include "update/update.h"

/* Leaves nothing of fewer than `least` people. If a class has so few, it leaves only the figures of
 * all examples together, since the other classes would give that one away. SMALL_CELLS_KEY then
 * says "all" or "classes". The cases may be empty. */
bool withhold_small_cells(json_t *scores, const struct cases *cases, size_t least,
                          struct error *err);

/* Whether some sites of these metrics have done so. */
bool has_small_cells(const json_t *metrics);

/* The same, and `text` then says who, and what that means. */
bool describe_small_cells(const json_t *metrics, char *text, size_t size);
