/* One thing that is done to an update on its way out. A stage sees a slice at a time, and does no
 * I/O, so it works with a model of any size, and under masks or partial sums. */
#pragma once

#include "update/update.h"

/* A slice of the way from the global model to the trained one. */
struct change {
    const struct config *config;
    const struct update *update;
    void *state;                 /* The stage's own: `state_size` bytes, zeros for each update. */
    const struct tensor *tensor; /* A parameter or a statistic, outside the frozen blocks. */
    struct slice slice;
    double *values;
};

/* One parameter, and the encoded tensors among which it has its own. */
struct packing {
    const struct tensor *tensor;
    const struct checkpoint *encoded;
};

/* It either edits or encodes. A run has at most one that encodes, and that comes last. */
struct stage {
    const char *name; /* An encoder's is recorded in each update. */
    bool (*applies)(const struct config *config);

    /* `measure`, if there is one, sees the whole change before `edit` alters any of it. */
    void (*measure)(struct change change);
    void (*edit)(struct change change);
    size_t state_size;
    bool withholds_rest; /* What it does not see goes out with the global model's values. */

    /* Adds the tensors that carry the change of each of `parameters`, or of so many summed. */
    bool (*declare)(const struct config *config, const struct checkpoint *parameters,
                    size_t updates, struct checkpoint *encoded, struct error *err);

    /* `change` is F32, or NULL for zeros. What this loses is added to the next change. */
    bool (*pack)(struct packing packing, const struct tensor *change, struct error *err);

    /* Adds the change to `values`, with the same bits on every machine. Slices come in order, and
     * begin at a multiple of 256. `cursor` is 0 at the first. Fails as ERROR_DAMAGED. */
    bool (*unpack)(struct packing packing, struct slice slice, size_t *cursor, double *values,
                   struct error *err);
};

/* In the order of the way out. Ends with NULL. */
extern const struct stage *const stages[];
