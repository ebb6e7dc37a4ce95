/* A folder of images, as a stretch of a sorted list of files. */
#pragma once

#include "base/text.h"
#include "data/dataset_index.h"

struct folder {
    struct data_file *first, *end; /* All that it holds, at any depth. */
    size_t start, length; /* Where its name starts in theirs, and where what it holds does. */
};

static inline struct span folder_name(struct folder folder)
{
    return (struct span){folder.first->name + folder.start,
                         folder.length - folder.start - (folder.length > 0)};
}

/* From the top of the set, with its slash. */
static inline struct span folder_path(struct folder folder)
{
    return (struct span){folder.first->name, folder.length};
}

/* Goes from one subfolder to the next. `child` starts as {0}. */
bool next_subfolder(struct folder parent, struct folder *child);

#define FOR_EACH_SUBFOLDER(child, parent) \
    for (struct folder child = {0}; next_subfolder(parent, &(child));)

size_t count_subfolders(struct folder folder);

/* Whether all that it holds is in one subfolder. */
bool sole_subfolder(struct folder folder, struct folder *child);
