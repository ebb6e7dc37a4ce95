#include "aggregate/aggregator.h"

#include <assert.h>
#include <stdlib.h>

#include "aggregate/sum.h"

enum { PIECE = 1024, TABLE_VALUES = 1 << 19 };

static const char *const moment_prefixes[MAX_MOMENTS] = {"first_moment.", "second_moment."};

struct aggregator {
    struct strategy_options options;
    double *sums; /* Tensor after tensor. */
    double total_weight;
    size_t updates;
};

bool strategy_declare_state(const struct strategy *strategy, const struct checkpoint *model,
                            struct checkpoint *state, struct error *err)
{
    for (size_t i = 0; i < min_size(strategy->moment_count, MAX_MOMENTS); i++)
        if (!checkpoint_add_per_parameter(state, moment_prefixes[i], model, err))
            return false;
    return true;
}

struct aggregator *aggregator_create(struct strategy_options options,
                                     const struct checkpoint *model, struct error *err)
{
    size_t count = 0;
    for (size_t i = 0; i < model->count; i++) {
        if (model->tensors[i].dtype->kind == NUMBER_OPAQUE) {
            error_set(err, ERROR_FAILED, 0, "tensor %s is %s, which cannot be averaged",
                      model->tensors[i].name, model->tensors[i].dtype->name);
            return NULL;
        }
        count += model->tensors[i].count;
    }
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
        if (!is_reduced(&aggregator->options, tensor))
            sum_add(tensor->dtype, sums, tensor->data, tensor->count, weight,
                    aggregator->updates == 0);
    }
    aggregator->total_weight += weight;
    aggregator->updates++;
}

bool reduce_slice(const struct strategy_options *options, const struct dtype *dtype, size_t tensor,
                  size_t first, size_t count, size_t updates, slice_reader *read, void *context,
                  void *result, struct error *err)
{
    const size_t step = min_size(count, max_size(TABLE_VALUES / updates, 1));
    double *table = allocate(step * updates + step + updates, sizeof *table, err);
    if (!table)
        return false;
    double *piece = table + step * updates, *column = piece + step;
    bool done = true;
    for (size_t at = 0; done && at < count; at += step) {
        size_t size = min_size(step, count - at);
        for (size_t update = 0; done && update < updates; update++) {
            done = read(context, update, tensor, first + at, size, piece, err);
            dtype_decode(dtype, table + update * step, piece, size);
        }
        for (size_t i = 0; i < size; i++) {
            for (size_t update = 0; update < updates; update++)
                column[update] = table[update * step + i];
            piece[i] = options->strategy->reduce(options, column, updates);
        }
        dtype_encode(dtype, (char *)result + at * (dtype->bits / 8), piece, size);
    }
    free(table);
    return done;
}

/* Overwrites the sums with mean - model. False if no worker changed the tensor. */
static bool take_delta(double *sums, double total_weight, const struct tensor *model)
{
    bool changed = false;
    for (size_t at = 0; at < model->count; at += PIECE) {
        double before[PIECE];
        size_t size = min_size(PIECE, model->count - at);
        dtype_decode(model->dtype, before,
                     (const char *)model->data + at * (model->dtype->bits / 8), size);
        for (size_t i = 0; i < size; i++) {
            sums[at + i] = sums[at + i] / total_weight - before[i];
            changed |= sums[at + i] != 0;
        }
    }
    return changed;
}

static void take_step(const struct aggregator *aggregator, double *sums, const struct tensor *model,
                      struct checkpoint *state, struct tensor *result)
{
    const struct strategy *strategy = aggregator->options.strategy;
    float *moments[MAX_MOMENTS];
    for (size_t i = 0; i < min_size(strategy->moment_count, MAX_MOMENTS); i++)
        moments[i] = checkpoint_floats(state, moment_prefixes[i], model->name);
    /* A frozen tensor must not coast on its old momentum. */
    bool changed = take_delta(sums, aggregator->total_weight, model);
    if (changed)
        strategy->step(&aggregator->options, sums, moments, model->count);
    sum_add(model->dtype, sums, model->data, model->count, 1, !changed);
    sum_finish(model->dtype, result->data, sums, model->count, 1);
}

bool aggregator_finish(struct aggregator *aggregator, const struct checkpoint *model,
                       struct checkpoint *state, struct checkpoint *result, slice_reader *read,
                       void *context, struct error *err)
{
    const struct strategy *strategy = aggregator->options.strategy;
    double *sums = aggregator->sums;
    assert(aggregator->updates > 0 && aggregator->total_weight > 0);
    for (size_t i = 0; i < result->count; sums += result->tensors[i++].count) {
        struct tensor *tensor = &result->tensors[i];
        if (is_reduced(&aggregator->options, tensor)) {
            if (!reduce_slice(&aggregator->options, tensor->dtype, i, 0, tensor->count,
                              aggregator->updates, read, context, tensor->data, err))
                return false;
        } else if (strategy->step && tensor->role == ROLE_PARAMETER) {
            take_step(aggregator, sums, &model->tensors[i], state, tensor);
        } else {
            sum_finish(tensor->dtype, tensor->data, sums, tensor->count, aggregator->total_weight);
        }
    }
    return true;
}
