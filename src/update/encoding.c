#include "update/encoding.h"

#include "checkpoint/derived.h"

#define WHOLE_PREFIX "whole."

enum { SMALL_TENSOR = 1024 };

static bool is_encoded(const struct tensor *tensor)
{
    return tensor->role == ROLE_PARAMETER && tensor->count >= SMALL_TENSOR;
}

static const struct tensor *whole_of(struct encoding self, size_t index)
{
    return checkpoint_find_prefixed(self.encoded, WHOLE_PREFIX, self.layout->tensors[index].name);
}

struct checkpoint *encoding_outline(const struct stage *stage, const struct config *config,
                                    const struct checkpoint *layout, size_t updates,
                                    struct error *err)
{
    struct checkpoint *large = checkpoint_create(err), *all = checkpoint_create(err);
    bool made = large && all;
    for (size_t i = 0; made && i < layout->count; i++)
        made = is_encoded(&layout->tensors[i])
                   ? view_add(large, "", &layout->tensors[i], err)
                   : view_add(all, WHOLE_PREFIX, &layout->tensors[i], err);
    struct checkpoint *outline = made && stage->declare(config, large, updates, all, err)
                                     ? checkpoint_outline(all, err)
                                     : NULL;
    checkpoint_destroy(large);
    checkpoint_destroy(all);
    return outline;
}

bool encoding_declare_unsent(const struct checkpoint *model, struct checkpoint *state,
                             struct error *err)
{
    for (const struct tensor *each = model->tensors; each < model->tensors + model->count; each++)
        if (is_encoded(each) && !checkpoint_add(state, UNSENT_PREFIX, each->name, dtype_f32,
                                                each->rank, each->shape, err))
            return false;
    return true;
}

struct unpacking {
    struct encoding encoding;
    size_t cursor;
};

static bool unpack_slice(void *context, size_t index, struct slice slice, double *values,
                         struct error *err)
{
    struct unpacking *self = context;
    const struct encoding encoding = self->encoding;
    if (slice.first == 0)
        self->cursor = 0;
    return tensor_decode(tensor_at(encoding.base, index), slice, values, err) &&
           encoding.stage->unpack(
               (struct packing){&encoding.layout->tensors[index], encoding.encoded}, slice,
               &self->cursor, values, err);
}

struct checkpoint *encoding_unpack(struct encoding self, struct error *err)
{
    const struct unpacking unpacking = {self};
    struct checkpoint *view =
        checkpoint_derive(self.layout, unpack_slice, &unpacking, sizeof unpacking, err);
    if (!view)
        return NULL;
    for (size_t i = 0; i < view->count; i++)
        if (!is_encoded(&view->tensors[i]))
            tensor_share(&view->tensors[i], whole_of(self, i));
    json_decref(view->metadata);
    view->metadata = json_incref(self.encoded->metadata);
    return view;
}

/* What a 16-bit tensor rounds away on arrival has not been sent either. */
static bool pack_change(struct encoding self, const struct tensor *trained,
                        const struct tensor *base, const struct tensor *received,
                        const struct tensor *unsent, struct error *err)
{
    const struct packing packing = {base, self.encoded};
    bool is_frozen;
    if (!tensors_equal(trained, base, &is_frozen, err))
        return false;
    if (is_frozen) /* It must not move by what was left over from before. */
        return self.stage->pack(packing, NULL, err);
    return blend_into(unsent, (struct blend){unsent, 1, trained, base}, err) &&
           self.stage->pack(packing, unsent, err) &&
           blend_into(unsent, (struct blend){unsent, -1, received, base}, err);
}

bool encoding_pack(struct encoding self, const struct checkpoint *plain,
                   const struct checkpoint *state, struct error *err)
{
    struct checkpoint *received = encoding_unpack(self, err);
    bool done = received != NULL;
    for (size_t i = 0; done && i < plain->count; i++) {
        const struct tensor *tensor = &plain->tensors[i];
        if (!is_encoded(&self.layout->tensors[i]))
            done = tensor_copy(whole_of(self, i), tensor, err);
        else if (!state)
            done = self.stage->pack((struct packing){tensor, self.encoded}, tensor, err);
        else
            done = pack_change(self, tensor, &self.base->tensors[i], &received->tensors[i],
                               checkpoint_find_prefixed(state, UNSENT_PREFIX, tensor->name), err);
    }
    checkpoint_destroy(received);
    return done && check_not_diverged(self.encoded, err);
}
