/* Both ends of a network: from examples to its input, and between its output and a loss. */
#pragma once

#include "data/images.h"
#include "kernels/kernels.h"
#include "nn/value.h"

/* A byte becomes (byte / 255 - mean) / deviation. A fourth channel is treated as the first. */
struct normalization {
    double mean[3], deviation[3];
};

/* The last two go by an image's index. */
enum flip { FLIP_NEVER, FLIP_AT_RANDOM, FLIP_ALWAYS, FLIP_EVEN, FLIP_ODD };

struct augmentation {
    size_t crop_padding; /* Pads by reflection and crops back at random; 0 for none. */
    enum flip flip;
    struct random *random;
};

struct batch {
    const struct images *images;
    const uint32_t *indices; /* NULL for the first `count`, unless it clips. */
    size_t count;
    struct augmentation augmentation; /* Dropout draws from its stream too. */
    const double *class_weights;      /* NULL for ones. */
    /* If not 0, a step at this rate is next, and nobody will read or write a tensor before it. So
     * weights may move at once, which saves storing their gradients. */
    double rate;
    bool by_person; /* One person's examples follow each other, and are clipped together. */
};

/* Where an image's window begins. Past the edges, it sees reflections. */
struct crop {
    int32_t top, left;
    bool mirrored; /* Afterwards. */
};

struct crop draw_crop(struct augmentation augmentation, size_t index);

/* What each byte becomes, in each channel. */
void normalization_levels(const struct normalization *normalization, float levels[3][256]);

/* The examples must have been fetched. Draws a crop for each, and leaves it in `crops`. */
void batch_fill(struct value *input, const struct batch *batch,
                const struct normalization *normalization, struct crop *crops,
                const struct kernels *kernels);

/* As train/loss.h wants it. A mask must have been fetched, and is cropped as its image was. */
void batch_truth(const struct batch *batch, const struct crop *crops, float *truth);

/* To and from plain[example][channel][position]. */
void batch_read_outputs(const struct value *output, size_t count, float *plain);
void batch_write_gradient(struct value *output, size_t count, const float *plain);

/* Replaces outputs by their mean with those of the mirrored examples, turned back. */
void batch_average_mirrored(float *outputs, const float *mirrored, struct shape shape,
                            size_t count);
