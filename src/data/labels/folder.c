#include "data/labels/folder.h"

#include <string.h>

bool next_subfolder(struct folder parent, struct folder *child)
{
    struct data_file *first = child->end ? child->end : parent.first;
    if (!first)
        return false;
    while (first < parent.end && !strchr(first->name + parent.length, '/'))
        first++;
    if (first >= parent.end)
        return false;
    const size_t length = parent.length + strcspn(first->name + parent.length, "/") + 1;
    struct data_file *end = first;
    while (end < parent.end && strncmp(end->name, first->name, length) == 0)
        end++;
    *child = (struct folder){first, end, parent.length, length};
    return true;
}

size_t count_subfolders(struct folder folder)
{
    size_t count = 0;
    FOR_EACH_SUBFOLDER (child, folder)
        count++;
    return count;
}

bool sole_subfolder(struct folder folder, struct folder *child)
{
    *child = (struct folder){0};
    return next_subfolder(folder, child) && child->first == folder.first &&
           child->end == folder.end;
}
