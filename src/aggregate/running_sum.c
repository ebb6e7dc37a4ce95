#include "aggregate/running_sum.h"

#include <stdlib.h>

#include "aggregate/sum.h"

struct checkpoint *running_sum_outline(const struct checkpoint *layout, enum part part,
                                       struct error *err)
{
    struct checkpoint *outline = checkpoint_create(err);
    for (size_t i = 0; outline && i < layout->count; i++) {
        const struct tensor *term = &layout->tensors[i];
        struct tensor *sum =
            checkpoint_add(outline, part == MODEL ? "sum." : "", term->name,
                           term->dtype->kind == NUMBER_FLOAT ? dtype_named("F64") : term->dtype,
                           term->rank, term->shape, err);
        if (!sum) {
            checkpoint_destroy(outline);
            return NULL;
        }
        sum->role = term->role;
    }
    return outline;
}

static bool add_tensor(const struct tensor *sum, const struct tensor *term, double factor,
                       bool is_first, struct bytes rooms[2], struct error *err)
{
    for (struct slice slice = {0}; slice_next(sum, &slice);) {
        double *sums = (double *)tensor_view(sum, slice, &rooms[0], err);
        const void *data = sums ? tensor_view(term, slice, &rooms[1], err) : NULL;
        if (!data)
            return false;
        sum_add(term->dtype, sums, data, slice.count, factor, is_first);
        if (!sum->data && !tensor_write(sum, slice, sums, err))
            return false;
    }
    return true;
}

bool running_sum_add(struct running_sum *self, const struct contribution *term, struct error *err)
{
    struct bytes rooms[2] = {0};
    bool added = true;
    for (enum part part = MODEL; part < PARTS; part++) {
        for (size_t i = 0; added && i < self->parts[part]->count; i++) {
            const struct tensor *sum = &self->parts[part]->tensors[i];
            added = add_tensor(sum, &term->parts[part]->tensors[i], term_factor(term, part, sum),
                               self->weights.statistics == 0, rooms, err);
        }
    }
    weights_add(&self->weights, term->weights);
    free(rooms[0].data);
    free(rooms[1].data);
    return added;
}
