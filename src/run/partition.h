/* Who trains on which images. It depends only on the seed, the labels, the groups and the holdout.
 */
#pragma once

#include "config/config.h"

struct partition_options {
    int64_t kind; /* The config's `partition`. */
    size_t workers;
    uint64_t seed;
    double validation_fraction; /* Held out by shuffling, if there are no marks. */
    double alpha;
    size_t classes_each;
    const double *sizes;    /* One for each worker. */
    const uint32_t *groups; /* As in struct dataset_index. None is ever divided. */
    const bool *marks;      /* As in struct holdout. */
    enum task task;
};

/* Without groups, and with nothing held out. With `partition: own`, those of one site. */
struct partition_options partition_options_of(const struct config *config);

/* `indices` lists the validation images, then each worker's, then any that are left unused. */
struct partitions {
    uint32_t *indices;
    size_t *starts; /* Worker i has those from starts[i] up to starts[i + 1]. */
};

/* Fails if a worker would get nothing. Release whether it succeeds or not. */
bool partitions_create(struct partitions *partitions, const struct partition_options *options,
                       const uint32_t *labels, size_t count, size_t classes, struct error *err);
void partitions_release(struct partitions *partitions);

/* Lists the images by their owners, from starts[0] on, and in their order otherwise. The other
 * starts must be 0. NULL stands for the first `count`, and the owner `workers` for nobody. */
void partitions_fill(struct partitions *partitions, size_t workers, const uint32_t *images,
                     const uint32_t *owners, size_t count);

static inline size_t partition_size(const struct partitions *partitions, size_t worker)
{
    return partitions->starts[worker + 1] - partitions->starts[worker];
}
