/* From bytes to the network's input. */
#pragma once

#include "data/images.h"
#include "nn/network.h"

/* A pixel becomes (byte / 255 - mean) / deviation. */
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

/* Where an image's window begins. Past the edges, it sees reflections. */
struct crop {
    int32_t top, left;
    bool mirrored; /* Afterwards. */
};

struct crop draw_crop(struct augmentation augmentation, size_t index);

/* What each byte becomes, in each channel. */
void normalization_levels(const struct normalization *normalization, float levels[3][256]);

/* Takes the images with these indices, or the first `count` if that is NULL. They must have been
 * fetched. */
void batch_fill(struct value *input, const struct images *images, const uint32_t *indices,
                size_t count, const struct normalization *normalization,
                struct augmentation augmentation);
