#include "engine/gpu/feed.h"

static size_t classes_of(const struct feed *self)
{
    return self->network->graph->output->channels;
}

static size_t slot_bytes(const struct feed *self)
{
    return example_bytes(picture_form(self->network->graph->input.width));
}

bool feed_plan(struct feed *self, struct gpu_network *network, double label_smoothing,
               struct error *err)
{
    struct device *device = network->device;
    *self = (struct feed){network, label_smoothing};
    self->pixels = device_plan(device, network->capacity, slot_bytes(self));
    self->levels = device_plan(device, 3, sizeof(float[256]));
    self->class_weights = device_plan(device, classes_of(self), sizeof(float));
    self->outcomes = device_plan(device, network->capacity, sizeof *self->results);
    self->picks = network_allocate(network->graph, network->capacity, sizeof *self->picks, err);
    self->results = network_allocate(network->graph, network->capacity, sizeof *self->results, err);
    self->weights = network_allocate(network->graph, classes_of(self), sizeof *self->weights, err);
    return self->picks && self->results && self->weights;
}

void feed_start(const struct feed *self, const struct normalization *normalization)
{
    float levels[3][256];
    normalization_levels(normalization, levels);
    device_upload(self->network->device, self->levels, 0, levels, sizeof levels);
}

/* An address tells only while its owner lives, which is known of a round's training images alone.
 */
static bool is_resident(const struct feed *self, const struct images *images)
{
    return images->pixels && images->pixels == self->resident.pixels &&
           images->count == self->resident.count;
}

bool feed_keep(struct feed *self, const struct images *images, bool *moved, struct error *err)
{
    /* Other workers may want the same device. */
    enum { SHARE_OF_MEMORY = 8 };
    struct device *device = self->network->device;
    const size_t passing = self->network->capacity, slots = passing + images->count,
                 bytes = slots * slot_bytes(self);
    if (images->cache || is_resident(self, images))
        return true;
    if (bytes > self->pixels->bytes) {
        if (bytes > min_size(device_spare_bytes(device) / SHARE_OF_MEMORY, device->largest_buffer))
            return true;
        *moved = true;
        device_release(device, self->pixels);
        device_grow(device, self->pixels, slots, slot_bytes(self));
        if (!device_reserve(device, err))
            return false;
    }
    device_upload(device, self->pixels, passing * slot_bytes(self), images->pixels,
                  images->count * slot_bytes(self));
    self->resident = *images;
    return true;
}

void feed_forget(struct feed *self)
{
    self->resident = (struct images){0};
}

static bool send_pixels(const struct feed *self, const struct batch *batch, struct error *err)
{
    if (!images_fetch(batch->images, batch->indices, batch->count, err))
        return false;
    const size_t together = batch->indices && !batch->images->cache ? 1 : batch->count;
    for (size_t i = 0; i < batch->count; i += together)
        device_upload(self->network->device, self->pixels, i * slot_bytes(self),
                      fetched_pixels(batch->images, batch->indices, i),
                      together * slot_bytes(self));
    return true;
}

static void send_class_weights(const struct feed *self, const double *weights)
{
    bool changed = false;
    for (size_t label = 0; label < classes_of(self); label++) {
        const float weight = weights ? (float)weights[label] : 1;
        changed |= self->weights[label] != weight;
        self->weights[label] = weight;
    }
    if (changed)
        device_upload(self->network->device, self->class_weights, 0, self->weights,
                      self->class_weights->bytes);
}

bool feed_send(struct feed *self, const struct batch *batch, struct error *err)
{
    const struct images *images = batch->images;
    struct random *random = batch->augmentation.random; /* NULL when scoring. */
    const bool stays = random && is_resident(self, images);
    if (!stays && !send_pixels(self, batch, err))
        return false;
    double weights = 0;
    for (size_t i = 0; i < batch->count; i++) {
        const size_t index = batch->indices ? batch->indices[i] : i;
        const struct crop crop = draw_crop(batch->augmentation, index);
        const uint32_t label = random ? images->labels[index] : 0;
        self->picks[i] =
            (struct pick){0,         (uint32_t)(stays ? self->network->capacity + index : i),
                          label,     crop.top,
                          crop.left, crop.mirrored};
        weights += batch->class_weights ? batch->class_weights[label] : 1;
    }
    for (size_t i = 0; random && i < batch->count; i++) {
        self->picks[i].random = random->state;
        self->picks[i].share = (float)(1 / weights);
    }
    if (random)
        send_class_weights(self, batch->class_weights);
    device_upload(self->network->device, self->network->picks, 0, self->picks,
                  batch->count * sizeof *self->picks);
    return true;
}

void feed_crop(const struct feed *self, size_t count)
{
    const struct gpu_network *network = self->network;
    const struct image_arguments a = {(int32_t)network->graph->input.width};
    LAUNCH(network->device, crop_images, count * value_positions(&network->graph->input), a,
           network->picks, self->pixels, self->levels, network->input);
}

void feed_loss(const struct feed *self, size_t count)
{
    const struct gpu_network *network = self->network;
    const struct loss_arguments a = {(uint32_t)classes_of(self), (float)self->label_smoothing};
    LAUNCH(network->device, cross_entropy, count, a, network->picks, self->class_weights,
           network->logits, network->logit_gradient, self->outcomes);
}

bool feed_collect(const struct feed *self, size_t count, struct metrics *metrics, struct error *err)
{
    device_download(self->network->device, self->outcomes, 0, self->results,
                    count * sizeof *self->results);
    if (!device_check(self->network->device, err))
        return false;
    for (size_t i = 0; i < count; i++) {
        metrics->loss += (double)self->results[i].loss * self->picks[i].share * (double)count;
        metrics->correct += self->results[i].correct;
    }
    metrics->samples += count;
    return true;
}
