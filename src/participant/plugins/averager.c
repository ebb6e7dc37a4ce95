#include "participant/plugins/averager.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

bool averager_create(struct averager *self, const struct plugin_context *context, struct error *err)
{
    const struct layout *layout = context->trainer->layout;
    size_t largest = 0;
    for (size_t i = 0; i < layout->state_dict->count; i++)
        largest = max_size(largest, layout->entries[i].tensor->count);
    *self = (struct averager){context, allocate(layout->native_floats, sizeof(float), err),
                              allocate(largest, sizeof(float), err)};
    return self->message && self->matrix;
}

void averager_release(struct averager *self)
{
    free(self->message);
    free(self->matrix);
}

/* Its shape alone. The rank is 0 if the tensor would not shrink enough. */
static struct low_rank shape_of(const struct config *config, const struct tensor *tensor)
{
    if (tensor->rank < 2)
        return (struct low_rank){0};
    struct low_rank shape = {tensor->shape[0], tensor->count / tensor->shape[0]};
    size_t rank = min_size((size_t)config->powersgd_rank, min_size(shape.rows, shape.columns));
    if ((double)tensor->count >=
        config->powersgd_min_rate * (double)(rank * (shape.rows + shape.columns)))
        shape.rank = rank;
    return shape;
}

static struct low_rank find_factors(const struct plugin_context *context, const char *stream,
                                    size_t entry)
{
    const struct tensor *tensor = context->trainer->layout->entries[entry].tensor;
    struct low_rank factors = stream ? shape_of(context->config, tensor) : (struct low_rank){0};
    if (factors.rank > 0) {
        factors.algebra = context->trainer->algebra;
        factors.p =
            checkpoint_floats(context->client_state, name_of("%s_p.", stream).text, tensor->name);
        factors.q =
            checkpoint_floats(context->client_state, name_of("%s_q.", stream).text, tensor->name);
        factors.error = checkpoint_floats(context->client_state, name_of("%s_error.", stream).text,
                                          tensor->name);
    }
    return factors;
}

bool averager_declare(const struct averager *self, const char *stream, struct error *err)
{
    static const char *const parts[] = {"p", "q", "error"};
    const struct checkpoint *model = self->context->trainer->layout->state_dict;
    for (const struct tensor *tensor = model->tensors; tensor < model->tensors + model->count;
         tensor++) {
        const struct low_rank shape = shape_of(self->context->config, tensor);
        const size_t shapes[][2] = {
            {shape.rank, shape.rows}, {shape.rank, shape.columns}, {shape.rows, shape.columns}};
        for (size_t i = 0; shape.rank > 0 && i < COUNT_OF(parts); i++)
            if (!checkpoint_add(self->context->client_state,
                                name_of("%s_%s.", stream, parts[i]).text, tensor->name, dtype_f32,
                                2, shapes[i], err))
                return false;
    }
    return true;
}

static bool is_zero(struct factor factor)
{
    for (size_t i = 0; i < factor.count; i++)
        if (factor.values[i] != 0)
            return false;
    return true;
}

void averager_seed(const struct averager *self, const char *stream)
{
    const struct plugin_context *context = self->context;
    for (size_t i = 0; i < context->trainer->layout->state_dict->count; i++) {
        const struct low_rank factors = find_factors(context, stream, i);
        struct random random =
            random_stream((uint64_t)context->config->seed, 0, i, PURPOSE_FACTORS);
        if (factors.rank > 0 && is_zero(low_rank_basis(&factors, 0)) &&
            is_zero(low_rank_basis(&factors, 1)))
            low_rank_start(&factors, &random);
    }
}

/* One walk over the tensors serves for all of these, so that they agree on the order. */
enum pass { SET_ANCHOR, SEND_BASES, TAKE_BASES, SEND, TAKE };

struct cursor {
    float *message, *anchor;
};

static void carry_factor(struct cursor *cursor, struct factor factor, bool sending)
{
    memcpy(sending ? cursor->message : factor.values, sending ? factor.values : cursor->message,
           factor.count * sizeof *factor.values);
    cursor->message += factor.count;
}

static size_t read_part(const struct trainer *trainer, struct tensor_part part,
                        struct cursor *cursor, float *to)
{
    const size_t count = trainer->read(trainer->context, part, to);
    for (size_t at = 0; cursor->anchor && at < count; at++)
        to[at] -= *cursor->anchor++;
    return count;
}

static size_t write_part(const struct trainer *trainer, struct tensor_part part,
                         struct cursor *cursor, const float *from)
{
    if (!cursor->anchor)
        return trainer->write(trainer->context, part, from);
    const size_t count = trainer->read(trainer->context, part, NULL);
    for (size_t at = 0; at < count; at++)
        cursor->anchor[at] += from[at];
    cursor->anchor += trainer->write(trainer->context, part, cursor->anchor);
    return count;
}

static void carry(struct averager *self, const struct averaging *averaging, size_t entry,
                  enum pass pass, struct cursor *cursor)
{
    const struct trainer *trainer = self->context->trainer;
    const struct low_rank factors = find_factors(self->context, averaging->stream, entry);
    const struct tensor_part part = {entry, averaging->gradients, .plain = factors.rank > 0};
    if (pass == SET_ANCHOR) {
        cursor->anchor += trainer->read(trainer->context, part, cursor->anchor);
    } else if (factors.rank == 0) {
        if (pass == SEND)
            cursor->message += read_part(trainer, part, cursor, cursor->message);
        else if (pass == TAKE)
            cursor->message += write_part(trainer, part, cursor, cursor->message);
    } else if (pass == SEND) {
        read_part(trainer, part, cursor, self->matrix);
        low_rank_compress(&factors, averaging->exchange, self->matrix);
        carry_factor(cursor, low_rank_message(&factors, averaging->exchange), true);
    } else if (pass == TAKE) {
        carry_factor(cursor, low_rank_message(&factors, averaging->exchange), false);
        low_rank_expand(&factors, self->matrix);
        write_part(trainer, part, cursor, self->matrix);
    } else {
        carry_factor(cursor, low_rank_basis(&factors, averaging->exchange), pass == SEND_BASES);
    }
}

/* Returns the message's length. */
static size_t carry_all(struct averager *self, const struct averaging *averaging, enum pass pass)
{
    const struct layout *layout = self->context->trainer->layout;
    struct cursor cursor = {self->message, averaging->anchor};
    for (size_t i = 0; i < layout->state_dict->count; i++) {
        const struct layout_entry entry = layout->entries[i];
        if (entry_can_change(entry, averaging->frozen_blocks) &&
            (entry.tensor->role == ROLE_PARAMETER ||
             (entry.tensor->role == ROLE_STATISTIC && !averaging->gradients)))
            carry(self, averaging, i, pass, &cursor);
    }
    return (size_t)(cursor.message - self->message);
}

void averager_set_anchor(struct averager *self, const struct averaging *averaging)
{
    carry_all(self, averaging, SET_ANCHOR);
}

static bool exchange(struct averager *self, const struct averaging *averaging, bool bases,
                     bool *abandoned, struct error *err)
{
    const size_t count = carry_all(self, averaging, bases ? SEND_BASES : SEND);
    if (!allreduce_mean(self->context->allreduce, bases ? averaging->donor : averaging->members,
                        self->message, count, abandoned, err))
        return false;
    if (!*abandoned)
        carry_all(self, averaging, bases ? TAKE_BASES : TAKE);
    return true;
}

bool averager_run(struct averager *self, const struct averaging *averaging, bool *abandoned,
                  struct error *err)
{
    if (averaging->stream && averaging->donor && !exchange(self, averaging, true, abandoned, err))
        return false;
    return *abandoned || exchange(self, averaging, false, abandoned, err);
}
