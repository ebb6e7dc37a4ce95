/* A table of numbers, with an example in each row. */
#pragma once

#include "data/file_kinds.h"
#include "data/format.h"

static inline bool may_hold_rows(const struct data_file *file)
{
    return file->kind == &table_kind && has_extension(file->name, "csv tsv");
}
