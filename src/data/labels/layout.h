/* Which folders are train/, val/ and test/, and which only wrap the others. */
#pragma once

#include "data/labels/folder.h"

/* For each split, the folder that holds its classes' folders or its images; or {0}. */
struct image_layout {
    struct folder splits[SPLIT_COUNT];
    enum split main;              /* Training, unless there is only a test/. */
    bool from_table[SPLIT_COUNT]; /* Whether a table labels any of its images. */
    bool has_parts;               /* Else there is no train/ or test/, and all is for training. */
};

/* Sets each image's split, root_length and inner, or leaves it out. */
bool layout_find(struct image_layout *layout, struct dataset_index *dataset, struct error *err);

/* The split that a name such as val, Testing or train_images stands for; or SPLIT_COUNT. */
enum split split_named(struct span name);

/* Whether the images among these files look like a data set, and not like a few illustrations. */
bool images_make_set(const struct data_file *first, const struct data_file *end);

/* The folder of an image's class, which is empty if it lies in none. */
struct span class_folder_of(const char *name, size_t inner);
