/* Visits the files under a folder, or inside an archive, in no particular order. */
#pragma once

#include "base/memory.h"

struct walk;

/* `name` is relative to the root, with its accents composed. Returning false ends the walk with
 * `err`. */
typedef bool walk_visitor(void *context, struct walk *walk, const char *name, struct error *err);

/* Hidden files, and the folders that operating systems and our own runs leave, are passed over.
 * A plain file that is no archive is visited by itself. Nothing is ever unpacked to disk. */
bool walk_files(const char *root, walk_visitor *visit, void *context, struct error *err);

/* The content of the file being visited, gunzipped if its name ends in .gz. Borrowed until the
 * visitor returns. */
const struct bytes *walk_read(struct walk *walk, size_t limit, struct error *err);
