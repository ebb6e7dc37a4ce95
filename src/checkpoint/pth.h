/* What torch.save(model.state_dict()) writes: a zip of a pickle and raw storages, or before
 * PyTorch 1.6 a row of pickles followed by the storages. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "storage/file.h"

/* Whether a file that starts with these bytes is PyTorch's. */
bool pth_recognises(const uint8_t start[9]);

struct checkpoint *pth_read(const struct input *input, struct error *err);

/* The metadata goes into the zip beside the pickle, where PyTorch ignores it. */
bool pth_write(struct output *output, const struct checkpoint *checkpoint, struct error *err);

#define PTH_METADATA "fedavg.json"
