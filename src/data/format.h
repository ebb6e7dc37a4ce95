/* A way of storing a data set. */
#pragma once

#include "data/codecs/decode.h"
#include "data/dataset_index.h"
#include "fs/walk.h"

/* What one file holds: any of images, masks, labels, targets and class names. */
struct contents {
    enum task task; /* Set beforehand, like the next three: an array may be read in several ways. */
    bool has_pixel_range, is_unlabelled, takes_numbers;

    struct decoded_image image; /* The first image. The others follow `image_step` bytes apart. */
    struct shape shape; /* If they are no pictures but numbers, which follow the raster's origin. */
    struct raster mask; /* The first mask, likewise. */
    size_t images, masks, image_step;
    uint32_t *labels;
    float *targets; /* [label_count][outputs] */
    size_t label_count, outputs;
    json_t *class_names;
    bool is_note; /* Its bytes are kept for the format's finish(). */
};

static inline struct contents contents_for(const struct data_options *options)
{
    return (struct contents){options->task, has_pixel_range(&options->preparation),
                             options->is_unlabelled, options->takes_numbers};
}

void contents_release(struct contents *contents);

struct records_shape {
    size_t header_bytes, record_bytes, count;
};

struct format {
    const char *name;
    /* Goes by file->name. Sets the split, and the root unless that is the file's own folder. */
    bool (*claims)(struct data_file *file);
    /* The pixels may point into `bytes`. */
    bool (*read)(const char *name, const struct bytes *bytes, struct contents *contents,
                 struct error *err);
    /* Does what takes all the files. It may leave some out. May be NULL. */
    bool (*finish)(struct dataset_index *dataset, struct error *err);
    /* For files that may be larger than memory; else NULL. `read` is then given the header and
     * some of the records at a time. */
    bool (*measure)(const struct bytes *head, struct records_shape *shape, struct error *err);
    bool is_one_image; /* Whose class is for src/data/labels/ to find. */
};

extern const struct format image_format, cifar_binary_format, cifar_python_format, idx_format,
    npy_format, pack_format;

/* No file is claimed by these. Some of image_format become masks, and a table's rows become files,
 * whose floats stay in memory. */
extern const struct format mask_format, rows_format;

static inline bool is_image_file(const struct data_file *file)
{
    return file->format && file->format->is_one_image;
}

/* Gives `take` the file that is being visited, whole or piece by piece, and sets its checksum. */
typedef bool piece_reader(void *context, const struct bytes *piece, struct error *err);
bool format_read_pieces(const struct format *format, struct walk *walk, piece_reader *take,
                        void *context, uint32_t *checksum, struct error *err);

/* Always false. */
bool fail_two_sets(const struct data_file *first, const struct data_file *second,
                   struct error *err);

/* For a format with one file of images and one of labels in a split: more would be another set. */
bool check_one_pair_each(struct dataset_index *dataset, struct error *err);

static inline struct raster contents_raster(const struct contents *contents, size_t index)
{
    struct raster raster = contents->image.raster;
    raster.origin += index * contents->image_step;
    return raster;
}

static inline struct raster contents_mask(const struct contents *contents, size_t index)
{
    struct raster mask = contents->mask;
    mask.origin += index * contents->image_step;
    return mask;
}

/* Gives `count` examples the label 0, and room for so many targets each. */
bool contents_reserve_labels(struct contents *contents, size_t count, size_t outputs,
                             struct error *err);

/* Takes `count` labels of one byte each, `step` bytes apart. */
bool contents_take_labels(struct contents *contents, const uint8_t *first, size_t step,
                          size_t count, struct error *err);

bool contents_add_class(struct contents *contents, const void *name, size_t length,
                        struct error *err);
