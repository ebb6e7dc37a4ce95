/* A way of storing a data set. */
#pragma once

#include "data/dataset_index.h"
#include "data/raster.h"

/* What one file holds: any of images, labels and class names. */
struct contents {
    struct raster raster; /* The first image. The others follow `image_step` bytes apart. */
    size_t images, image_step;
    uint32_t *labels;
    size_t label_count;
    json_t *class_names;
    struct bytes storage;
};

void contents_release(struct contents *contents);

struct format {
    const char *name;
    /* Goes by file->name. Sets the split, and the root unless that is the file's own folder. */
    bool (*claims)(struct data_file *file);
    /* The pixels may point into `bytes`. Without `pixels` they need only be counted. */
    bool (*read)(const char *name, const struct bytes *bytes, bool pixels,
                 struct contents *contents, struct error *err);
    /* Gives each file its label, and the index its classes. NULL if the files hold labels. */
    bool (*label)(struct dataset_index *dataset, struct error *err);
};

extern const struct format image_format, cifar_binary_format, cifar_python_format, idx_format,
    pack_format;

/* Takes `count` labels of one byte each, `step` bytes apart. */
bool contents_take_labels(struct contents *contents, const uint8_t *first, size_t step,
                          size_t count, struct error *err);

bool contents_add_class(struct contents *contents, const void *name, size_t length,
                        struct error *err);
