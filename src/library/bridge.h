/* Between the public types and ours, and files at the caller's own paths. */
#pragma once

#include <fedavg/fedavg.h>

#include "checkpoint/slices.h"

/* Always false. */
bool report_error(struct fedavg_error *error, const struct error *err);

/* Backs those of the caller's tensors that have no data with its read and write. */
struct lender {
    struct backing backing;
    const struct fedavg_trainer *calls;
    int part;
};

void lender_start(struct lender *lender, const struct fedavg_trainer *calls, int part);

/* A view of the caller's tensors, each with its place in the list as its offset. The first is
 * sorted. Without a lender, all must have data. */
struct checkpoint *view_create(struct fedavg_tensors tensors, const struct lender *lender,
                               struct error *err);
bool view_extend(struct checkpoint *view, struct fedavg_tensors tensors,
                 const struct lender *lender, struct error *err);

/* Adds a JSON object of strings to the metadata. */
bool take_metadata(struct checkpoint *view, const char *text, struct error *err);

static inline struct fedavg_tensor describe_tensor(const struct tensor *tensor)
{
    return (struct fedavg_tensor){tensor->name, tensor->dtype->name, tensor->rank, tensor->shape,
                                  tensor->data};
}

/* In memory, with the metadata. */
struct checkpoint *copy_whole(const struct checkpoint *source, struct error *err);

/* Takes over the checkpoint, even on failure. Accepts NULL, and then reports `err`. */
struct fedavg_checkpoint *hand_over(struct checkpoint *checkpoint, struct error *err,
                                    struct fedavg_error *error);
