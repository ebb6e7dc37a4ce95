/* Finding the image that a cell names: with or without its folders and its extension, in any
 * letter case, and with slashes of either kind. */
#pragma once

#include "data/dataset_index.h"

/* A hash table by the file's name, without its folders and its extension. */
struct finder {
    struct stem
        *stems;       /* Sorted from their ends within a bucket, so that like ones are together. */
    uint32_t *starts; /* Bucket i has the stems from starts[i] up to starts[i + 1]. */
    size_t buckets;
};

/* Release whether it succeeds or not. */
bool finder_create(struct finder *finder, const struct file_list *images, struct error *err);
void finder_release(struct finder *finder);

struct match {
    struct data_file *image; /* NULL if there is none. */
    struct data_file *rival; /* Another that fits as well, or NULL. */
};

/* The split that a table such as test.csv, list_test.txt or val/labels.csv is for, or SPLIT_COUNT.
 */
enum split split_of_table(const char *table);

/* A large set's index is not in the processor's cache, and each step of a search waits for the one
 * before. Call this with each step in turn, for a cell that will be looked up soon. */
enum { FINDER_STEPS = 3 };
void finder_expect(const struct finder *finder, const char *cell, size_t step);

/* `table` is the table's own name. Where it lies, and a name such as train.csv, settle ties. */
struct match finder_find(const struct finder *finder, const char *cell, const char *table);
