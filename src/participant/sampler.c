#include "participant/sampler.h"

#include "base/memory.h"
#include "base/random.h"

bool sampler_start(struct sampler *self, struct error *err)
{
    self->order = allocate(round_up(self->length, self->count), sizeof *self->order, err);
    return self->order != NULL;
}

struct picked sampler_pick(struct sampler *self, size_t step)
{
    const size_t batch = (size_t)self->config->batch_size, steps = divide_up(self->length, batch),
                 epoch = step / steps, first = step % steps * batch;
    if (self->epoch != epoch + 1) {
        struct random random =
            random_stream((uint64_t)self->config->seed, (uint64_t)self->id, epoch, PURPOSE_ORDER);
        for (size_t at = 0; at < self->length; at += self->count)
            random_permutation(&random, self->order + at, self->count);
        self->epoch = epoch + 1;
    }
    return (struct picked){self->order + first, min_size(batch, self->length - first),
                           self->length - first};
}
