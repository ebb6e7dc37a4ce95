/* Both ends of a network on the device: images and labels in, and each image's loss out. */
#pragma once

#include "engine/engine.h"
#include "engine/gpu/network.h"

struct feed {
    struct gpu_network *network;
    double label_smoothing;
    /* A slot for each image of a passing batch, and then one for each that stays for the round. */
    struct buffer *pixels;
    struct images resident; /* Borrowed; there may be none. */
    struct buffer *levels, *class_weights, *outcomes;
    struct pick *picks;
    struct outcome *results;
    float *weights; /* The class weights, as the device has them. */
};

/* Start it once the buffers are reserved. */
bool feed_plan(struct feed *self, struct gpu_network *network, double label_smoothing,
               struct error *err);
void feed_start(const struct feed *self, const struct normalization *normalization);

/* Keeps these images on the device, if they are in memory and fit with room to spare. Else batches
 * of them are sent one by one, with the same result. Sets `moved` if `pixels` is elsewhere now. */
bool feed_keep(struct feed *self, const struct images *images, bool *moved, struct error *err);

/* For when the kept images may be freed or changed. Scoring never reads them. */
void feed_forget(struct feed *self);

/* Sends what the kernels below read. */
bool feed_send(struct feed *self, const struct batch *batch, struct error *err);

/* These two only queue work, so they can be recorded. */
void feed_crop(const struct feed *self, size_t count);
void feed_loss(const struct feed *self, size_t count);

/* Waits for the losses, and adds them up as loss_train() does. */
bool feed_collect(const struct feed *self, size_t count, struct metrics *metrics,
                  struct error *err);
