/* Work that is done once as it is queued, and then replayed as a whole where the runtime can do
 * that. */
#pragma once

#include "engine/gpu/device.h"

/* Enough for full and last batches, of training and scoring, for a few ids. */
enum { MAX_RECORDINGS = 24 };

struct recordings {
    struct device *device;
    struct recording {
        uint64_t key;
        void *object; /* NULL in an empty place. */
        double operations;
    } all[MAX_RECORDINGS];
    size_t made;
};

/* `queue` must queue the same launches whenever it comes with the same key, until the
 * recordings are forgotten. */
void recordings_run(struct recordings *self, uint64_t key, void (*queue)(void *context),
                    void *context);
void recordings_forget(struct recordings *self);
