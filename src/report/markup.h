/* Writing the tables of tables.h, and any text, so that it stays text. */
#pragma once

#include <stdio.h>

#include "base/json.h"

/* For HTML and SVG alike. */
void html_text(FILE *out, const char *text);

typedef void table_writer(FILE *out, const json_t *table);
table_writer write_html_table, write_text_table, write_markdown_table, write_latex_table;
