#include "engine/gpu/recordings.h"

static void forget(struct device *device, struct recording *recording)
{
    if (recording->object)
        device->runtime->forget(device, recording->object);
    recording->object = NULL;
}

static struct recording *find(struct recordings *self, uint64_t key)
{
    for (size_t i = 0; i < MAX_RECORDINGS; i++)
        if (self->all[i].object && self->all[i].key == key)
            return &self->all[i];
    return NULL;
}

void recordings_run(struct recordings *self, uint64_t key, void (*queue)(void *context),
                    void *context)
{
    struct device *device = self->device;
    if (!device->runtime->replay || device->has_failed) {
        queue(context);
        return;
    }
    struct recording *recording = find(self, key);
    if (recording) {
        device->operations += recording->operations;
        device->runtime->replay(device, recording->object);
        return;
    }
    /* The driver may load a kernel when it first meets it, which no recording allows. */
    queue(context);
    const double before = device->operations;
    recording = &self->all[self->made++ % MAX_RECORDINGS];
    forget(device, recording);
    if (device->has_failed)
        return;
    device->runtime->begin_recording(device);
    queue(context);
    *recording = (struct recording){key, device->runtime->end_recording(device),
                                    device->operations - before};
    device->operations = before;
}

void recordings_forget(struct recordings *self)
{
    for (size_t i = 0; i < MAX_RECORDINGS; i++)
        forget(self->device, &self->all[i]);
}
