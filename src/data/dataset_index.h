/* What a data set holds, without its pixels: a worker loads only its own share of those. */
#pragma once

#include <jansson.h>
#include <signal.h>

#include "base/memory.h"

enum split { SPLIT_TRAIN, SPLIT_TEST, SPLIT_COUNT };

enum { MAX_CLASSES = 1 << 16, MAX_DATA_FILE_BYTES = 1 << 30 };

struct data_file {
    char *name;         /* From the top of the folder or archive. */
    size_t root_length; /* How much of the name leads up to the data set. */
    const struct format *format;
    enum split split;
    bool loose; /* An image outside train/ and test/, used only if there are no others. */
    uint32_t checksum;
    size_t first, images; /* It holds these of its split's images. */
    uint32_t *labels;
    size_t label_count;
    json_t *class_names;
    char *fault;
};

struct dataset_index {
    char *path;
    const volatile sig_atomic_t *stop;
    const struct format *format;
    struct data_file *files; /* Sorted by name. */
    size_t file_count, capacity;
    json_t *classes; /* Their names, in the order of their labels. */
    size_t counts[SPLIT_COUNT];
    uint32_t *labels[SPLIT_COUNT];
    uint32_t checksum; /* Equal for copies of a set, wherever they are and however archived. */
    size_t skipped;
    char skipped_example[128];
};

void data_file_release(struct data_file *file);
void dataset_destroy(struct dataset_index *dataset);

/* Numbers the labels by another list of classes, which must include all of the set's. */
bool dataset_relabel(struct dataset_index *dataset, json_t *classes, struct error *err);

/* A list of how many of the labels at these indices (or of the first `count`) are of each class. */
json_t *count_labels(const uint32_t *labels, const uint32_t *indices, size_t count, size_t classes);
