#include "aggregate/aggregator.h"

#include <assert.h>
#include <stdlib.h>

#include "aggregate/sum.h"

struct aggregator {
    struct strategy_options options;
    double *sums; /* Tensor after tensor. */
    double total_weight;
    size_t updates;
};

bool check_can_average(const struct checkpoint *model, struct error *err)
{
    for (size_t i = 0; i < model->count; i++)
        if (model->tensors[i].dtype->kind == NUMBER_OPAQUE)
            return fail(err, "tensor %s is %s, which cannot be averaged", model->tensors[i].name,
                        model->tensors[i].dtype->name);
    return true;
}

struct aggregator *aggregator_create(struct strategy_options options,
                                     const struct checkpoint *model, struct error *err)
{
    assert(!needs_all_updates(options.strategy));
    size_t count = 0;
    for (size_t i = 0; i < model->count; i++)
        count += model->tensors[i].count;
    struct aggregator *aggregator = allocate(1, sizeof *aggregator, err);
    if (aggregator && (aggregator->sums = allocate(count, sizeof(double), err))) {
        aggregator->options = options;
        return aggregator;
    }
    free(aggregator);
    return NULL;
}

void aggregator_destroy(struct aggregator *aggregator)
{
    if (aggregator)
        free(aggregator->sums);
    free(aggregator);
}

void aggregator_reset(struct aggregator *aggregator)
{
    aggregator->total_weight = 0;
    aggregator->updates = 0;
}

void aggregator_add(struct aggregator *aggregator, const struct checkpoint *update, double weight)
{
    double *sums = aggregator->sums;
    for (size_t i = 0; i < update->count; sums += update->tensors[i++].count) {
        const struct tensor *tensor = &update->tensors[i];
        sum_add(tensor->dtype, sums, tensor->data, tensor->count, weight, aggregator->updates == 0);
    }
    aggregator->total_weight += weight;
    aggregator->updates++;
}

void aggregator_add_sum(struct aggregator *aggregator, const struct checkpoint *sum,
                        double total_weight)
{
    const double before = aggregator->total_weight;
    aggregator_add(aggregator, sum, 1);
    aggregator->total_weight = before + total_weight;
}

static void take_step(const struct aggregator *aggregator, double *sums, const struct tensor *model,
                      struct checkpoint *state, struct tensor *result)
{
    const struct strategy *strategy = aggregator->options.strategy;
    float *moments[MAX_MOMENTS];
    for (size_t i = 0; i < moment_count(strategy); i++)
        moments[i] = find_moment(state, i, model)->data;
    /* A frozen tensor must not coast on its old momentum. */
    const bool changed =
        sum_subtract(model->dtype, sums, model->data, model->count, aggregator->total_weight);
    if (changed)
        strategy->step(&aggregator->options, sums, moments, model->count);
    sum_add(model->dtype, sums, model->data, model->count, 1, !changed);
    dtype_encode(model->dtype, result->data, sums, model->count);
}

void aggregator_finish(struct aggregator *aggregator, const struct checkpoint *model,
                       struct checkpoint *state, struct checkpoint *result)
{
    double *sums = aggregator->sums;
    assert(aggregator->updates > 0 && aggregator->total_weight > 0);
    for (size_t i = 0; i < result->count; sums += result->tensors[i++].count) {
        struct tensor *tensor = &result->tensors[i];
        if (aggregator->options.has_noisy_statistics && is_variance(tensor))
            for (size_t at = 0; at < tensor->count; at++)
                sums[at] = fmax(sums[at], 0);
        if (takes_step(aggregator->options.strategy, tensor))
            take_step(aggregator, sums, &model->tensors[i], state, tensor);
        else
            sum_finish(tensor->dtype, tensor->data, sums, tensor->count, aggregator->total_weight);
    }
}
