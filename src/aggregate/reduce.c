#include "aggregate/reduce.h"

#include <assert.h>
#include <stdlib.h>

#include "aggregate/sum.h"

/* What a table may hold of all the updates together. A piece is a whole number of an encoding's. */
enum { TABLE_VALUES = 1 << 19, PIECE_UNIT = 256 };

struct reducer {
    struct reduction job;
    struct bytes room, table;
    double *values;
    float *moments[MAX_MOMENTS];
    struct error *err;
};

static const char *const moment_prefixes[MAX_MOMENTS] = {"first_moment.", "second_moment."};

bool strategy_declare_state(const struct strategy *strategy, const struct checkpoint *model,
                            struct checkpoint *state, struct error *err)
{
    for (size_t i = 0; i < moment_count(strategy); i++)
        if (!checkpoint_add_per_parameter(state, moment_prefixes[i], model, err))
            return false;
    return true;
}

static const struct tensor *find_moment(const struct checkpoint *state, size_t moment,
                                        const struct tensor *parameter)
{
    return checkpoint_find_prefixed(state, moment_prefixes[moment], parameter->name);
}

static bool is_moment(const struct tensor *tensor)
{
    return starts_with(tensor->name, moment_prefixes[0]) ||
           starts_with(tensor->name, moment_prefixes[1]);
}

bool check_can_average(const struct checkpoint *model, struct error *err)
{
    for (size_t i = 0; i < model->count; i++)
        if (model->tensors[i].dtype->kind == NUMBER_OPAQUE)
            return fail(err, "tensor %s is %s, which cannot be averaged", model->tensors[i].name,
                        model->tensors[i].dtype->name);
    return true;
}

/* A summed term has names of its own, but every tensor. */
static const struct tensor *tensor_of(const struct checkpoint *part, const struct checkpoint *whole,
                                      size_t index)
{
    return part->count == whole->count ? &part->tensors[index]
                                       : checkpoint_find(part, whole->tensors[index].name);
}

bool reduction_gather(const struct reduction *self, size_t index, struct slice *piece,
                      struct bytes *table, size_t *rows, struct error *err)
{
    const size_t most = min_size(round_up(TABLE_VALUES / self->count, PIECE_UNIT), SLICE_ELEMENTS);
    piece->first += piece->count;
    piece->count = min_size(most, self->result->tensors[index].count - piece->first);
    *rows = 0;
    /* With room for one column. */
    bool read = bytes_reserve(table, (piece->count + 1) * self->count * sizeof(double), err);
    for (size_t i = 0; read && piece->count > 0 && i < self->count; i++) {
        const struct tensor *tensor = tensor_of(self->terms[i].parts[MODEL], self->result, index);
        read = !tensor ||
               tensor_decode(tensor, *piece, (double *)table->data + (*rows)++ * piece->count, err);
    }
    return read;
}

static bool write_finite(struct reducer *self, const struct tensor *to, struct slice slice,
                         const void *data)
{
    if (self->job.may_overflow || slice_check_finite(to, data, slice.count, self->err))
        return tensor_write(to, slice, data, self->err);
    self->err->kind = ERROR_DIVERGED;
    return false;
}

static bool write_values(struct reducer *self, const struct tensor *to, struct slice slice)
{
    if (to->role == ROLE_COUNTER)
        return tensor_write(to, slice, self->values, self->err);
    if (self->job.options.has_noisy_statistics && is_variance(to))
        for (size_t i = 0; i < slice.count; i++)
            self->values[i] = fmax(self->values[i], 0);
    if (!bytes_reserve(&self->room, bytes_of(to, slice.count), self->err))
        return false;
    dtype_encode(to->dtype, self->room.data, self->values, slice.count);
    return write_finite(self, to, slice, self->room.data);
}

static bool add_slice(struct reducer *self, const struct tensor *tensor, struct slice slice,
                      double factor, bool is_first)
{
    const void *data = tensor_view(tensor, slice, &self->room, self->err);
    if (data)
        sum_add(tensor->dtype, self->values, data, slice.count, factor, is_first);
    return data != NULL;
}

static bool take_mean(struct reducer *self, size_t index, struct slice slice)
{
    const struct reduction *job = &self->job;
    const struct tensor *result = &job->result->tensors[index];
    double total = 0;
    for (const struct contribution *term = job->terms; term < job->terms + job->count; term++) {
        const struct tensor *tensor = tensor_of(term->parts[MODEL], job->result, index);
        if (tensor && !add_slice(self, tensor, slice, term_factor(term, MODEL, result), total == 0))
            return false;
        total += tensor ? weight_for(term->weights, result) : 0;
    }
    if (result->role != ROLE_COUNTER)
        for (size_t i = 0; i < slice.count; i++)
            self->values[i] /= total;
    return true;
}

static bool reduce_by_coordinate(struct reducer *self, size_t index)
{
    const struct reduction *job = &self->job;
    size_t rows;
    for (struct slice piece = {0};
         reduction_gather(job, index, &piece, &self->table, &rows, self->err);) {
        if (piece.count == 0)
            return true;
        double *table = (double *)self->table.data, *column = table + rows * piece.count;
        for (size_t i = 0; i < piece.count; i++) {
            for (size_t row = 0; row < rows; row++)
                column[row] = table[row * piece.count + i];
            self->values[i] = job->options.strategy->reduce(&job->options, column, rows);
        }
        if (!write_values(self, &job->result->tensors[index], piece))
            break;
    }
    return false;
}

/* Leaves mean - parent in the values. */
static bool find_change(struct reducer *self, size_t index, struct slice slice, bool *changed)
{
    if (!take_mean(self, index, slice) ||
        !add_slice(self, &self->job.parent->tensors[index], slice, -1, false))
        return false;
    for (size_t i = 0; !*changed && i < slice.count; i++)
        *changed = self->values[i] != 0;
    return true;
}

static bool step_slice(struct reducer *self, size_t index, struct slice slice, bool moves)
{
    const struct reduction *job = &self->job;
    const struct tensor *parent = &job->parent->tensors[index];
    const size_t moments = moment_count(job->options.strategy);
    bool done = !moves || find_change(self, index, slice, &moves);
    for (size_t i = 0; done && i < moments; i++)
        done = tensor_read(find_moment(job->state, i, parent), slice, self->moments[i], self->err);
    if (done && moves)
        job->options.strategy->step(&job->options, self->values, self->moments, slice.count);
    for (size_t i = 0; done && i < moments; i++)
        done = write_finite(self, find_moment(job->next_state, i, parent), slice, self->moments[i]);
    return done && add_slice(self, parent, slice, 1, !moves);
}

static bool reduce_tensor(struct reducer *self, size_t index)
{
    const struct strategy_options *options = &self->job.options;
    const struct tensor *result = &self->job.result->tensors[index];
    if (options->own_rule.combine && result->role != ROLE_COUNTER)
        return options->own_rule.combine(options->own_rule.context, &self->job, index, self->err);
    if (is_reduced(options, result))
        return reduce_by_coordinate(self, index);
    const bool steps = takes_step(options) && result->role == ROLE_PARAMETER;
    /* A frozen tensor must not coast on its old momentum. The first slice usually tells. */
    bool moves = false, done = true;
    for (struct slice slice = {0}; steps && done && !moves && slice_next(result, &slice);)
        done = find_change(self, index, slice, &moves);
    for (struct slice slice = {0}; done && slice_next(result, &slice);)
        done = (steps ? step_slice(self, index, slice, moves) : take_mean(self, index, slice)) &&
               write_values(self, result, slice);
    return done;
}

static bool grow_state(struct reducer *self, const struct tensor *next)
{
    const struct reduction *job = &self->job;
    bool done = true;
    for (struct slice slice = {0}; done && slice_next(next, &slice);) {
        done = add_slice(self, checkpoint_find(job->state, next->name), slice, 1, true);
        for (size_t i = 0; done && i < job->count; i++) {
            const struct tensor *sum = checkpoint_find(job->terms[i].parts[SUMS], next->name);
            done = !sum || add_slice(self, sum, slice, 1 / job->options.workers, false);
        }
        done = done && write_values(self, next, slice);
    }
    return done;
}

bool reduce(struct reduction job, struct error *err)
{
    assert(job.count > 0);
    const struct strategy *strategy = job.options.strategy;
    struct weights total = {0};
    for (size_t i = 0; i < job.count; i++)
        weights_add(&total, job.terms[i].weights);
    if (strategy->divides_by_steps)
        job.options.learning_rate = rate_for_steps(total);
    if (strategy->choose && job.count > 1) {
        if (!(job.terms = strategy->choose(&job, err)))
            return false;
        job.count = 1;
    }
    /* The values, and then the moments. */
    double *room = allocate_raw(SLICE_ELEMENTS * (sizeof *room + MAX_MOMENTS * sizeof(float)), err);
    if (!room)
        return false;
    float *moments = (float *)(room + SLICE_ELEMENTS);
    struct reducer self = {job, .values = room, {moments, moments + SLICE_ELEMENTS}, err};
    bool done = true;
    for (size_t i = 0; done && i < job.result->count; i++)
        done = reduce_tensor(&self, i);
    for (size_t i = 0; done && job.next_state && i < job.next_state->count; i++)
        done = is_moment(&job.next_state->tensors[i]) ||
               grow_state(&self, &job.next_state->tensors[i]);
    free(self.room.data);
    free(self.table.data);
    free(room);
    return done;
}
