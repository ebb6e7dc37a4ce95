#include "aggregate/combine.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "aggregate/sum.h"

/* What the median may hold of all the updates together. */
enum { TABLE_VALUES = 1 << 19 };

struct combiner {
    struct strategy_options options;
    struct bytes room, table;
    double sums[SLICE_ELEMENTS], encoded[SLICE_ELEMENTS];
    float moments[MAX_MOMENTS][SLICE_ELEMENTS];
};

struct combiner *combiner_create(struct strategy_options options, struct error *err)
{
    struct combiner *self = allocate(1, sizeof *self, err);
    if (self)
        self->options = options;
    return self;
}

void combiner_destroy(struct combiner *self)
{
    if (self) {
        free(self->room.data);
        free(self->table.data);
    }
    free(self);
}

static bool put(const struct combination *job, const struct tensor *to, struct slice slice,
                const void *data, struct error *err)
{
    if (!job->must_be_finite || slice_check_finite(to, data, slice.count, err))
        return tensor_write(to, slice, data, err);
    err->kind = ERROR_DIVERGED;
    return false;
}

static bool add_operands(struct combiner *self, const struct combination *job, struct slice slice,
                         double *total_weight, struct error *err)
{
    *total_weight = 0;
    for (const struct operand *operand = job->operands; operand < job->operands + job->count;
         operand++) {
        const void *data = tensor_view(operand->tensor, slice, &self->room, err);
        if (!data)
            return false;
        sum_add(operand->tensor->dtype, self->sums, data, slice.count, operand->weight,
                operand == job->operands);
        *total_weight += operand->weight;
    }
    return true;
}

static bool take_mean(struct combiner *self, const struct combination *job, struct slice slice,
                      struct error *err)
{
    double total_weight;
    if (!add_operands(self, job, slice, &total_weight, err))
        return false;
    sum_finish(job->result->dtype, self->encoded, self->sums, slice.count, total_weight);
    return put(job, job->result, slice, self->encoded, err);
}

static bool reduce(struct combiner *self, const struct combination *job, struct slice slice,
                   struct error *err)
{
    const size_t operands = job->count,
                 step = min_size(slice.count, max_size(TABLE_VALUES / operands, 1));
    if (!bytes_reserve(&self->table, (step + 1) * operands * sizeof(double), err))
        return false;
    double *table = (void *)self->table.data, *column = table + step * operands;
    for (size_t at = 0; at < slice.count; at += step) {
        const struct slice piece = {slice.first + at, min_size(step, slice.count - at)};
        for (size_t operand = 0; operand < operands; operand++) {
            const void *data = tensor_view(job->operands[operand].tensor, piece, &self->room, err);
            if (!data)
                return false;
            dtype_decode(job->result->dtype, table + operand * step, data, piece.count);
        }
        for (size_t i = 0; i < piece.count; i++) {
            for (size_t operand = 0; operand < operands; operand++)
                column[operand] = table[operand * step + i];
            self->sums[at + i] = self->options.strategy->reduce(&self->options, column, operands);
        }
    }
    dtype_encode(job->result->dtype, self->encoded, self->sums, slice.count);
    return put(job, job->result, slice, self->encoded, err);
}

/* Leaves mean - parent in the sums, and gives the parent's slice. */
static const void *find_delta(struct combiner *self, const struct combination *job,
                              struct slice slice, bool *changed, struct error *err)
{
    double total_weight;
    const void *parent = add_operands(self, job, slice, &total_weight, err)
                             ? tensor_view(job->parent, slice, &self->room, err)
                             : NULL;
    if (parent)
        *changed |= sum_subtract(job->parent->dtype, self->sums, parent, slice.count, total_weight);
    return parent;
}

static bool take_step(struct combiner *self, const struct combination *job, struct slice slice,
                      bool moves, struct error *err)
{
    const struct strategy *strategy = self->options.strategy;
    const size_t count = moment_count(strategy);
    float *moments[MAX_MOMENTS];
    for (size_t i = 0; i < count; i++) {
        moments[i] = self->moments[i];
        if (!job->moments[i])
            memset(moments[i], 0, slice.count * sizeof(float));
        else if (!tensor_read(job->moments[i], slice, moments[i], err))
            return false;
    }
    const void *parent = moves ? find_delta(self, job, slice, &moves, err)
                               : tensor_view(job->parent, slice, &self->room, err);
    if (!parent)
        return false;
    if (moves)
        strategy->step(&self->options, self->sums, moments, slice.count);
    sum_add(job->parent->dtype, self->sums, parent, slice.count, 1, !moves);
    dtype_encode(job->result->dtype, self->encoded, self->sums, slice.count);
    for (size_t i = 0; i < count; i++)
        if (!put(job, job->next_moments[i], slice, moments[i], err))
            return false;
    return put(job, job->result, slice, self->encoded, err);
}

bool combine_tensor(struct combiner *self, const struct combination *job, struct error *err)
{
    const bool steps = takes_step(self->options.strategy, job->result),
               reduces = is_reduced(&self->options, job->result);
    assert(job->count > 0 && (job->parent || !steps));
    /* A frozen tensor must not coast on its old momentum. The first slice usually tells. */
    bool moves = false, done = true;
    for (struct slice slice = {0}; steps && done && !moves && slice_next(job->result, &slice);)
        done = find_delta(self, job, slice, &moves, err) != NULL;
    for (struct slice slice = {0}; done && slice_next(job->result, &slice);)
        done = steps ? take_step(self, job, slice, moves, err)
                     : (reduces ? reduce : take_mean)(self, job, slice, err);
    return done;
}

static double steps_of(const struct checkpoint *update)
{
    return checkpoint_number(update, STEPS_KEY, 1);
}

/* The mean of the steps, times the mean of their inverses. */
static double rate_for_steps(const struct combined_models *models)
{
    double weight = 0, steps = 0, inverses = 0;
    for (size_t i = 0; i < models->count; i++) {
        weight += models->weights[i];
        steps += models->weights[i] * steps_of(models->updates[i]);
        inverses += models->weights[i] / steps_of(models->updates[i]);
    }
    return steps / weight * (inverses / weight);
}

bool combine_models(struct strategy_options options, struct combined_models models,
                    struct error *err)
{
    if (options.strategy->divides_by_steps)
        options.learning_rate = rate_for_steps(&models);
    struct combiner *self = combiner_create(options, err);
    struct operand *operands = allocate(models.count, sizeof *operands, err);
    bool done = self && operands;
    for (size_t i = 0; done && i < models.result->count; i++) {
        const struct tensor *result = &models.result->tensors[i];
        struct combination job = {operands, models.count, result, .must_be_finite = true};
        const bool divides = options.strategy->divides_by_steps && result->role == ROLE_PARAMETER;
        for (size_t update = 0; update < models.count; update++)
            operands[update] = (struct operand){
                &models.updates[update]->tensors[i],
                models.weights[update] / (divides ? steps_of(models.updates[update]) : 1)};
        if (takes_step(options.strategy, result))
            job.parent = &models.parent->tensors[i];
        for (size_t m = 0; job.parent && m < moment_count(options.strategy); m++) {
            job.moments[m] = models.state ? find_moment(models.state, m, result) : NULL;
            job.next_moments[m] = find_moment(models.next_state, m, result);
        }
        done = options.own_rule.combine && result->role != ROLE_COUNTER
                   ? options.own_rule.combine(options.own_rule.context, &models, i, err)
                   : combine_tensor(self, &job, err);
    }
    free(operands);
    combiner_destroy(self);
    return done;
}
