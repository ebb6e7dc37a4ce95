/* Between the public types and ours. */
#pragma once

#include <fedavg/fedavg.h>

#include "checkpoint/checkpoint.h"

/* Always false. */
bool report_error(struct fedavg_error *error, const struct error *err);

/* A checkpoint over the caller's data. Release with view_destroy(). */
struct checkpoint *view_create(struct fedavg_tensors tensors, struct error *err);
void view_destroy(struct checkpoint *view);

/* Takes over the checkpoint, even on failure. Accepts NULL, and then reports `err`. */
struct fedavg_checkpoint *hand_over(struct checkpoint *checkpoint, struct error *err,
                                    struct fedavg_error *error);
