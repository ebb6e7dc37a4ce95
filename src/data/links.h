/* Links inside an archive. They can be followed only once all of it has been seen. */
#pragma once

#include "data/dataset_index.h"

/* Adds to `files`, under each link's name, the file or the folder's files that it leads to. Both
 * lists are sorted, and `files` stays so. */
bool links_resolve(struct file_list *files, const struct file_list *links, struct error *err);
