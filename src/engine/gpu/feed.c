#include "engine/gpu/feed.h"

#include <string.h>

bool feed_plan(struct feed *self, struct gpu_network *network,
               const struct normalization *normalization, struct error *err)
{
    const struct model_weights *weights = network->weights;
    const size_t largest =
        example_bytes((struct example_form){graph_input(weights->graph), true, TASK_SEGMENTATION});
    float(*levels)[256] = weights_allocate(weights, 3, sizeof *levels, err);
    *self = (struct feed){
        network,
        device_plan(network->device, network->capacity, largest),
        network->capacity * largest,
        .levels = device_plan_table(network->device, levels, 3, sizeof *levels),
        .picks = weights_allocate(weights, network->capacity, sizeof *self->picks, err),
        .staging = weights_allocate(
            weights, network->capacity,
            max_size(largest, shape_elements(graph_output(weights->graph)) * sizeof(float)), err)};
    if (levels)
        normalization_levels(normalization, levels);
    return levels && self->picks && self->staging;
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
    const size_t record = example_bytes(images->form),
                 bytes = self->passing_bytes + images->count * record;
    if (images->cache || is_resident(self, images))
        return true;
    if (bytes > self->pixels->bytes) {
        if (bytes > min_size(device_spare_bytes(device) / SHARE_OF_MEMORY, device->largest_buffer))
            return true;
        *moved = true;
        device_release(device, self->pixels);
        device_grow(device, self->pixels, divide_up(bytes, record), record);
        if (!device_reserve(device, err))
            return false;
    }
    device_upload(device, self->pixels, self->passing_bytes, images->pixels,
                  images->count * record);
    self->resident = *images;
    return true;
}

void feed_forget(struct feed *self)
{
    self->resident = (struct images){0};
}

void feed_send(const struct feed *self, const struct batch *batch, struct crop *crops)
{
    const struct images *images = batch->images;
    struct random *random = batch->augmentation.random; /* NULL when scoring. */
    const bool stays = random && is_resident(self, images);
    const size_t record = example_bytes(images->form);
    for (size_t i = 0; !stays && i < batch->count; i++)
        memcpy((char *)self->staging + i * record, fetched_pixels(images, batch->indices, i),
               record);
    device_upload(self->network->device, self->pixels, 0, self->staging,
                  stays ? 0 : batch->count * record);
    for (size_t i = 0; i < batch->count; i++) {
        const size_t index = batch->indices ? batch->indices[i] : i;
        const struct crop crop = crops[i] = draw_crop(batch->augmentation, index);
        self->picks[i] = (struct pick){0,
                                       stays ? self->passing_bytes + index * record : i * record,
                                       images->form.floats,
                                       crop.top,
                                       crop.left,
                                       crop.mirrored};
    }
    self->picks->random = random ? random->state : 0;
    device_upload(self->network->device, self->network->picks, 0, self->picks,
                  batch->count * sizeof *self->picks);
}

void feed_crop(const struct feed *self, size_t count)
{
    const struct gpu_network *network = self->network;
    const struct shape x = graph_input(network->weights->graph);
    const struct image_arguments a = {(int32_t)x.channels, (int32_t)x.height, (int32_t)x.width};
    LAUNCH(network->device, crop_images, count * shape_positions(x), a, network->picks,
           self->pixels, self->levels, network->layers[0].y.data);
}

static void transpose_each(float *to, const float *from, size_t count, size_t rows, size_t columns)
{
    for (size_t first = 0; first < count * rows * columns; first += rows * columns)
        for (size_t row = 0; row < rows; row++)
            for (size_t column = 0; column < columns; column++)
                to[first + column * rows + row] = from[first + row * columns + column];
}

void feed_read_outputs(const struct feed *self, size_t count, float *plain)
{
    const struct gpu_value y = self->network->output;
    const struct shape shape = y.node->shape;
    device_download(self->network->device, y.data, 0, self->staging,
                    count * shape_elements(shape) * sizeof *plain);
    transpose_each(plain, self->staging, count, shape_positions(shape), shape.channels);
}

void feed_write_gradient(const struct feed *self, size_t count, const float *plain)
{
    const struct gpu_value y = self->network->output;
    const struct shape shape = y.node->shape;
    transpose_each(self->staging, plain, count, shape.channels, shape_positions(shape));
    device_upload(self->network->device, y.gradient, 0, self->staging,
                  count * shape_elements(shape) * sizeof *plain);
}
