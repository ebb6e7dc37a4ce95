/* A worker's data: finding it, checking it against the others', and loading its share. */
#pragma once

#include "data/images.h"
#include "federation/waiter.h"
#include "run/partition.h"

struct local_data {
    const struct config *config;
    struct id_range ids;
    struct dataset_index *dataset;
    struct example_form form; /* That the model takes. */
    struct partitions partitions;
    struct images images; /* The validation images, then each id's or the test images. */
    bool is_testing;
    bool is_lent;   /* By fedavg.simulate. */
    size_t largest; /* The most images that any worker of the run has. */
};

/* In this order. Release whether they succeed or not. */
bool local_data_scan(struct local_data *self, const struct federation_options *federation,
                     struct error *err);
bool local_data_agree(struct local_data *self, struct waiter *waiter, struct error *err);
bool local_data_load(struct local_data *self, struct error *err);
void local_data_release(struct local_data *self);

/* Training is over, so the test images can have the room of the training images. */
bool local_data_load_test(struct local_data *self, struct error *err);

size_t validation_count(const struct local_data *self);
struct images validation_images(const struct local_data *self);
struct images test_images(const struct local_data *self);
struct images training_images(const struct local_data *self, int64_t id);

/* The images that an id goes through in an epoch: its own, or as many as the largest has. */
size_t epoch_length(const struct local_data *self, int64_t id);
