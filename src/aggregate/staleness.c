#include "aggregate/staleness.h"

#include "checkpoint/derived.h"

/* A statistic is a measurement, not a step: an old change could take a variance below zero. */
static bool rebase(void *context, size_t index, struct slice slice, double *values,
                   struct error *err)
{
    const struct late_model *late = context;
    const struct tensor *onto = &late->newest->tensors[index],
                        *from = onto->role == ROLE_PARAMETER ? &late->base->tensors[index] : onto;
    const double weight = 1 / sqrt(1 + (double)late->staleness);
    return blend_slice((struct blend){onto, weight, &late->trained->tensors[index], from}, slice,
                       values, err);
}

struct checkpoint *late_model_rebase(struct late_model late, struct error *err)
{
    struct checkpoint *view = checkpoint_derive(late.newest, rebase, &late, sizeof late, err);
    for (size_t i = 0; view && i < view->count; i++)
        if (view->tensors[i].role != ROLE_PARAMETER && view->tensors[i].role != ROLE_STATISTIC)
            tensor_share(&view->tensors[i], &late.trained->tensors[i]);
    return view;
}
