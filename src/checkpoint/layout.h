/* A model as seen from outside its trainer: tensors with roles, in blocks. */
#pragma once

#include "checkpoint/checkpoint.h"

enum { MAX_BLOCKS = 256 };

struct layout {
    struct checkpoint *state_dict;
    /* Its tensors in the model's own order. NULL, like the rest, if that is not known. */
    struct layout_entry {
        const struct tensor *tensor;
        size_t block;  /* The unit of freezing. */
        bool is_fixed; /* It never changes, as if its block were frozen. */
    } * entries;
    const char *block_names[MAX_BLOCKS];
    size_t head;          /* The last block that has tensors. */
    size_t native_floats; /* Room for all of them in the trainer's own order. */
};

static inline bool entry_can_change(struct layout_entry entry, size_t frozen_blocks)
{
    return entry.block >= frozen_blocks && !entry.is_fixed;
}
