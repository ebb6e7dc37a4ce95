/* Terms added up as they come, which gives the reducer one term and the same bits. A leader sums so
 * while it waits, and under partial_sums so does each process. */
#pragma once

#include "aggregate/reduce.h"

/* Starts as {0}. */
struct running_sum {
    struct checkpoint *parts[PARTS];
    struct weights weights; /* Zeros make it empty. */
};

/* In double precision. A model's tensors get other names, so that nobody takes them for a model. */
struct checkpoint *running_sum_outline(const struct checkpoint *layout, enum part part,
                                       struct error *err);

bool running_sum_add(struct running_sum *self, const struct contribution *term, struct error *err);

static inline struct contribution running_sum_term(const struct running_sum *self)
{
    return (struct contribution){{self->parts[MODEL], self->parts[SUMS]}, self->weights, true};
}
