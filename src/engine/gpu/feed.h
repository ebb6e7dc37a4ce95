/* Both ends of a network on the device: examples in, outputs out, and their gradient back. */
#pragma once

#include "engine/engine.h"
#include "engine/gpu/network.h"

struct feed {
    struct gpu_network *network;
    /* Room for a passing batch, and then for the examples that stay for the round. */
    struct buffer *pixels;
    size_t passing_bytes;
    struct images resident; /* Borrowed; there may be none. */
    struct buffer *levels;
    struct pick *picks;
    float *staging; /* For a passing batch, or the outputs in the device's order. */
};

bool feed_plan(struct feed *self, struct gpu_network *network,
               const struct normalization *normalization, struct error *err);

/* Keeps these images on the device, if they are in memory and fit with room to spare. Else batches
 * of them are sent one by one, with the same result. Sets `moved` if `pixels` is elsewhere now. */
bool feed_keep(struct feed *self, const struct images *images, bool *moved, struct error *err);

/* For when the kept images may be freed or changed. Scoring never reads them. */
void feed_forget(struct feed *self);

/* As batch_fill(), but it only sends what feed_crop() reads. That can be recorded. */
void feed_send(const struct feed *self, const struct batch *batch, struct crop *crops);
void feed_crop(const struct feed *self, size_t count);

/* To and from plain[example][channel][position]. The first waits for the device. */
void feed_read_outputs(const struct feed *self, size_t count, float *plain);
void feed_write_gradient(const struct feed *self, size_t count, const float *plain);
