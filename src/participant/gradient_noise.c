#include "participant/gradient_noise.h"

bool add_gradient_noise(const struct trainer *trainer, size_t frozen_blocks, struct secret seed,
                        double deviation, struct bytes *room, struct error *err)
{
    const struct layout *layout = trainer->layout;
    for (size_t i = 0; i < layout->state_dict->count; i++) {
        const struct tensor *tensor = layout->entries[i].tensor;
        const struct tensor_part part = {i, .gradient = true, .plain = true};
        if (tensor->role != ROLE_PARAMETER || layout->entries[i].block < frozen_blocks)
            continue;
        if (!bytes_reserve(room, tensor->count * sizeof(float), err))
            return false;
        float *gradient = (void *)room->data;
        struct noise noise = {secret_for(&seed, "tensor", tensor->name)};
        trainer->read(trainer->context, part, gradient);
        noise_add_floats(&noise, deviation, gradient, tensor->count);
        trainer->write(trainer->context, part, gradient);
    }
    return true;
}
