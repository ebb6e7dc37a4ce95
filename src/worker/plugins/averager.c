#include "worker/plugins/averager.h"

#include <stdlib.h>
#include <string.h>

#include "aggregate/powersgd.h"

bool averager_create(struct averager *self, struct worker *worker, struct error *err)
{
    const struct network *network = worker->network;
    size_t largest = 0;
    for (size_t i = 0; i < network->parameter_count; i++)
        largest = max_size(largest, parameter_elements(network->parameters[i]));
    self->worker = worker;
    return (self->message = allocate(network->parameter_floats, sizeof(float), err)) &&
           (self->matrix = allocate(largest, sizeof(float), err));
}

void averager_release(struct averager *self)
{
    free(self->message);
    free(self->matrix);
}

/* Its shape alone. The rank is 0 if the tensor would not shrink enough. */
static struct low_rank shape_of(const struct averager *self, const struct parameter *parameter)
{
    const struct config *config = self->worker->config;
    struct low_rank shape = {parameter->outputs, parameter->inputs * parameter->taps};
    size_t rank = min_size((size_t)config->powersgd_rank, min_size(shape.rows, shape.columns));
    if (parameter->rank > 1 &&
        (double)(shape.rows * shape.columns) >=
            config->powersgd_min_rate * (double)(rank * (shape.rows + shape.columns)))
        shape.rank = rank;
    return shape;
}

static struct low_rank find_factors(const struct averager *self, const char *prefix,
                                    const struct parameter *parameter)
{
    struct low_rank factors = prefix ? shape_of(self, parameter) : (struct low_rank){0};
    if (factors.rank > 0) {
        factors.p = shadow_of(self->worker->kept, name_of("%s_p.", prefix).text, parameter);
        factors.q = shadow_of(self->worker->kept, name_of("%s_q.", prefix).text, parameter);
        factors.error = shadow_of(self->worker->kept, name_of("%s_error.", prefix).text, parameter);
    }
    return factors;
}

bool averager_declare(const struct averager *self, const char *prefix, struct checkpoint *kept,
                      struct error *err)
{
    const struct network *network = self->worker->network;
    for (size_t i = 0; i < network->parameter_count; i++) {
        const struct low_rank shape = shape_of(self, network->parameters[i]);
        const char *name = network->parameters[i]->name;
        if (shape.rank > 0 &&
            !(checkpoint_add(kept, name_of("%s_p.", prefix).text, name, dtype_f32, 2,
                             (size_t[]){shape.rank, shape.rows}, err) &&
              checkpoint_add(kept, name_of("%s_q.", prefix).text, name, dtype_f32, 2,
                             (size_t[]){shape.rank, shape.columns}, err) &&
              checkpoint_add(kept, name_of("%s_error.", prefix).text, name, dtype_f32, 2,
                             (size_t[]){shape.rows, shape.columns}, err)))
            return false;
    }
    return true;
}

void averager_start(const struct averager *self, const char *prefix)
{
    const struct network *network = self->worker->network;
    for (size_t i = 0; i < network->parameter_count; i++) {
        const struct low_rank factors = find_factors(self, prefix, network->parameters[i]);
        struct random random =
            random_stream((uint64_t)self->worker->config->seed, 0, i, PURPOSE_FACTORS);
        if (factors.rank > 0)
            low_rank_start(&factors, &random);
    }
}

/* One pass over the tensors serves to fill a message and to empty it. */
enum direction { OUTWARD, INWARD };

static float *carry(float *message, float *values, size_t count, enum direction direction)
{
    memcpy(direction == OUTWARD ? message : values, direction == OUTWARD ? values : message,
           count * sizeof *values);
    return message + count;
}

static float *carry_compressed(struct averager *self, float *message,
                               const struct averaging *averaging, const struct parameter *parameter,
                               const struct low_rank *factors, enum direction direction)
{
    float *packed = averaging->array + parameter->offset;
    const struct factor factor = low_rank_message(factors, averaging->compression->step);
    if (direction == OUTWARD) {
        parameter_unpack(parameter, self->matrix, packed);
        low_rank_compress(factors, averaging->compression->step, self->matrix);
    }
    message = carry(message, factor.values, factor.count, direction);
    if (direction == INWARD) {
        low_rank_expand(factors, self->matrix);
        parameter_pack(parameter, packed, self->matrix);
    }
    /* Nothing else would ever clear a dead tap's gradient. */
    for (size_t tap = 0, size = parameter_tap_size(parameter);
         packed == parameter->gradient && tap < parameter->taps; tap++)
        if (parameter_tap_is_dead(parameter, tap))
            memset(packed + tap * size, 0, size * sizeof *packed);
    return message;
}

/* Returns the message's length. With `bases` it carries only the factors that must be alike. */
static size_t carry_all(struct averager *self, const struct averaging *averaging, bool bases,
                        enum direction direction)
{
    const struct network *network = self->worker->network;
    const struct compression *compression = averaging->compression;
    float *message = self->message;
    for (size_t i = 0; i < network->parameter_count; i++) {
        const struct parameter *parameter = network->parameters[i];
        if (!network_trains(network, parameter) &&
            !(averaging->with_statistics && parameter->role == ROLE_STATISTIC))
            continue;
        const struct low_rank factors =
            find_factors(self, compression ? compression->prefix : NULL, parameter);
        if (compression && factors.rank > 0) {
            const struct factor basis = low_rank_basis(&factors, compression->step);
            message =
                bases ? carry(message, basis.values, basis.count, direction)
                      : carry_compressed(self, message, averaging, parameter, &factors, direction);
            continue;
        }
        for (size_t tap = 0, size = parameter_tap_size(parameter); !bases && tap < parameter->taps;
             tap++)
            if (!parameter_tap_is_dead(parameter, tap))
                message = carry(message, averaging->array + parameter->offset + tap * size, size,
                                direction);
    }
    return (size_t)(message - self->message);
}

static bool exchange(struct averager *self, const struct averaging *averaging, bool bases,
                     bool *interrupted, struct error *err)
{
    size_t count = carry_all(self, averaging, bases, OUTWARD);
    if (!federation_share(self->worker->federation,
                          bases ? averaging->compression->donor : averaging->members, self->message,
                          count, interrupted, err))
        return false;
    if (!*interrupted)
        carry_all(self, averaging, bases, INWARD);
    return true;
}

bool averager_run(struct averager *self, struct averaging averaging, bool *interrupted,
                  struct error *err)
{
    if (averaging.compression && averaging.compression->donor &&
        !exchange(self, &averaging, true, interrupted, err))
        return false;
    return *interrupted || exchange(self, &averaging, false, interrupted, err);
}
