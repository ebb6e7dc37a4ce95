/* A table with a JSON object on each line, as in Hugging Face's metadata.jsonl. */
#pragma once

#include "data/labels/table.h"

/* Its first row is a header of all the keys. Release whether it succeeds or not. */
bool json_lines_parse(struct table *table, const struct bytes *file, struct error *err);
