/* Finding out what a folder or an archive holds. */
#pragma once

#include "data/dataset_index.h"

/* Reads every file once, and detects the layout. `stop` may be NULL. */
struct dataset_index *dataset_scan(const char *path, const volatile sig_atomic_t *stop,
                                   struct error *err);

const char *dataset_format_name(const struct dataset_index *dataset);
