/* What the tables of tables.h are made of. Each function takes over the lists that it is given, and
 * gives NULL if memory is short. */
#pragma once

#include "base/json.h"
#include "report/spread.h"

#define UNKNOWN "unknown"

/* A figure over the seeds of one group. */
struct cell {
    struct spread spread;
    size_t runs; /* That should have it. With none, the cell is empty. */
};

enum style { PLAIN, SIGNED };

struct name format_cell(struct cell cell, double scale, enum style style);

/* A long one loses its middle, since directories differ at their ends. */
struct name shortened(const char *text, size_t most);

enum { LONGEST_CLASS = 24 };

static inline json_t *with_text(json_t *list, const char *text)
{
    return json_appended(list, json_safe_string(text));
}

struct note {
    bool applies;
    const char *text;
};

json_t *with_notes(json_t *list, const struct note *notes, size_t count);

/* Those in which nothing is known. */
void drop_empty_columns(json_t *rows);

json_t *make_table(const char *what, const char *whose, json_t *rows, json_t *notes);
