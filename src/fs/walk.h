/* Visits the files under a folder, or inside an archive, in no particular order. */
#pragma once

#include "base/memory.h"

struct walk;

enum walk_place {
    PLACE_PLAIN,
    PLACE_HIDDEN, /* Directly in a folder whose name begins with a dot. */
    PLACE_IN_RUN, /* Under a run's directory, where files come and go. */
    PLACE_NOWHERE /* A link in a folder, to nothing. */
};

/* Names are relative to the root, with their accents composed. */
struct walk_entry {
    const char *name;
    const char
        *link; /* The name that an archive's link leads to, or NULL. A link has no content. */
    enum walk_place place;
};

/* Returning false ends the walk with `err`. */
typedef bool walk_visitor(void *context, struct walk *walk, struct walk_entry entry,
                          struct error *err);

/* Hidden files, and the litter of operating systems and tools, are passed over. A plain file that
 * is no archive is visited by itself, and an .npz in a folder as if it were a folder. Nothing is
 * ever unpacked to disk. */
bool walk_files(const char *root, walk_visitor *visit, void *context, struct error *err);

/* Reads on in the file being visited, until the buffer holds `size` bytes or the file ends. The
 * caller may shorten the buffer in between, and so stream a large file. */
struct bytes *walk_fill(struct walk *walk, size_t size, struct error *err);

/* All of the file being visited, gunzipped if its name ends in .gz. Borrowed until the visitor
 * returns. */
const struct bytes *walk_read(struct walk *walk, size_t limit, struct error *err);
