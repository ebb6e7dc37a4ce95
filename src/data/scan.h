/* Finding out what a folder or an archive holds. */
#pragma once

#include "data/dataset_index.h"

/* Reads every file once. The index keeps a copy of the options, and borrows what they do. */
struct dataset_index *dataset_scan(const char *path, const struct data_options *options,
                                   struct error *err);

const char *dataset_format_name(const struct dataset_index *dataset);
