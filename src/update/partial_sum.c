#include "update/partial_sum.h"

#include "aggregate/sum.h"
#include "checkpoint/compare.h"

struct checkpoint *partial_sum_create(const struct checkpoint *model, struct error *err)
{
    struct checkpoint *sums = checkpoint_create(err);
    bool made = sums != NULL;
    for (size_t i = 0; made && i < model->count; i++) {
        const struct tensor *term = &model->tensors[i];
        const struct dtype *dtype =
            term->dtype->kind == NUMBER_FLOAT ? dtype_named("F64") : term->dtype;
        struct tensor *sum =
            checkpoint_add(sums, "sum.", term->name, dtype, term->rank, term->shape, err);
        if ((made = sum != NULL))
            sum->role = term->role;
    }
    if (made && checkpoint_allocate(sums, err))
        return sums;
    checkpoint_destroy(sums);
    return NULL;
}

void partial_sum_release(struct partial_sum *self)
{
    checkpoint_destroy(self->tensors);
    json_decref(self->summands);
}

bool partial_sum_add(struct partial_sum *self, const struct update *update, double weight,
                     const struct checkpoint *parent, struct error *err)
{
    const bool is_first = !self->summands;
    struct extremes change;
    if (is_first && (!(self->summands = json_or_fail(json_array(), err)) ||
                     !checkpoint_copy_metadata(self->tensors, update->tensors, err)))
        return false;
    if (!largest_change(parent, update->tensors, &change, err))
        return false;
    for (size_t i = 0; i < update->tensors->count; i++) {
        const struct tensor *term = &update->tensors->tensors[i];
        sum_add(term->dtype, self->tensors->tensors[i].data, term->data, term->count, weight,
                is_first);
    }
    self->samples += update->samples;
    return json_array_append_new(
               self->summands,
               json_pack("{sI sI sf sf sO*}", "worker", (json_int_t)update->worker, "samples",
                         (json_int_t)update->samples, "largest_change", change.parameter,
                         "statistic_change", change.statistic, "scores", update->scores)) == 0 ||
           fail_memory(err);
}

static int64_t worker_at(const json_t *summands, size_t index)
{
    return json_integer_at(json_array_get(summands, index), "worker");
}

bool partial_sum_finish(struct partial_sum *self, struct update *sum, struct error *err)
{
    json_t *summands = self->summands;
    *sum = (struct update){worker_at(summands, 0), self->samples, sum->base, "", self->tensors};
    *self = (struct partial_sum){self->tensors};
    const bool finished =
        check_samples(sum->samples, err) &&
        checkpoint_set_json(sum->tensors, SUMMANDS_KEY, summands, err) &&
        checkpoint_set_number(sum->tensors, LAST_WORKER_KEY,
                              (double)worker_at(summands, json_array_size(summands) - 1), err);
    json_decref(summands);
    return finished;
}

int64_t update_last_worker(const struct checkpoint *file, int64_t worker, int64_t workers)
{
    const double last = checkpoint_number(file, LAST_WORKER_KEY, -1);
    return last > (double)worker && last < (double)workers ? (int64_t)last : worker;
}

json_t *partial_sum_summands(const struct update *sum, const bool *sampled, int64_t workers,
                             struct error *err)
{
    json_t *summands;
    if (!checkpoint_get_json(sum->tensors, SUMMANDS_KEY, &summands, err))
        return NULL;
    const int64_t last = update_last_worker(sum->tensors, sum->worker, workers);
    int64_t unaccounted = sum->samples;
    size_t count = 0;
    bool agrees = true;
    for (int64_t id = sum->worker; agrees && id <= last; id++) {
        if (!sampled[id])
            continue;
        const int64_t samples = json_integer_at(json_array_get(summands, count), "samples");
        agrees = worker_at(summands, count++) == id && samples >= 1 && samples <= unaccounted;
        unaccounted -= agrees ? samples : 0;
    }
    if (agrees && unaccounted == 0 && count == json_array_size(summands))
        return summands;
    json_decref(summands);
    error_set(err, ERROR_DAMAGED, 0, "its summands are not the workers and samples that it claims");
    return NULL;
}
