#include "train/foreign.h"

#include <string.h>

static const char *without_wrappers(const char *name, const struct model *model)
{
    const char *const wrappers[] = {"module.", "_orig_mod.",
                                    model->saved_prefix ? model->saved_prefix : "module."};
    for (size_t i = 0; i < COUNT_OF(wrappers); i++)
        if (starts_with(name, wrappers[i]))
            return without_wrappers(name + strlen(wrappers[i]), model);
    return name;
}

static void convert(struct tensor *to, const struct tensor *from)
{
    for (size_t at = 0; at < to->count; at += 1024) {
        double piece[1024];
        size_t count = min_size(COUNT_OF(piece), to->count - at);
        dtype_decode(from->dtype, piece, (const char *)from->data + at * (from->dtype->bits / 8),
                     count);
        if (to->dtype == dtype_i64)
            *(int64_t *)to->data = fabs(piece[0]) < 0x1p62 ? (int64_t)piece[0] : 0;
        else
            dtype_encode(dtype_f32, (float *)to->data + at, piece, count);
    }
}

static bool fits_but_for_outputs(const struct tensor *theirs, const struct tensor *ours)
{
    return theirs->rank == ours->rank && ours->rank > 0 &&
           memcmp(theirs->shape + 1, ours->shape + 1, (ours->rank - 1) * sizeof *ours->shape) == 0;
}

static const struct layout_entry *entry_called(const struct layout *layout,
                                               const struct model *model, const char *name)
{
    for (size_t i = 0; i < layout->state_dict->count; i++) {
        const char *own = layout->entries[i].tensor->name;
        if (strcmp(own, name) == 0 ||
            (model->timm_name && strcmp(model->timm_name(own).text, name) == 0))
            return &layout->entries[i];
    }
    return NULL;
}

/* Copies what fits into `ours`, and lists everything in `offered` as far as it differs. */
static bool take_tensors(const struct layout *layout, const struct model *model,
                         const struct checkpoint *theirs, struct checkpoint *ours,
                         struct checkpoint *offered, bool *new_head, struct error *err)
{
    for (size_t i = 0; i < theirs->count; i++) {
        const struct tensor *tensor = &theirs->tensors[i], *listed = tensor;
        const char *name = without_wrappers(tensor->name, model);
        const struct layout_entry *entry = entry_called(layout, model, name);
        struct tensor *own = entry ? checkpoint_find(ours, entry->tensor->name) : NULL;
        if (own && tensor_same_shape(tensor, own) && tensor->dtype->kind == own->dtype->kind) {
            convert(own, tensor);
            listed = own;
        } else if (own && new_head && entry->block == layout->head &&
                   !tensor_same_shape(tensor, own) && fits_but_for_outputs(tensor, own)) {
            *new_head = true;
            listed = own;
        }
        if (!checkpoint_add(offered, "", own ? own->name : name, listed->dtype, listed->rank,
                            listed->shape, err))
            return false;
    }
    return checkpoint_sort(offered, err);
}

/* Weights saved before PyTorch 0.4.1, as torchvision's ResNets were, have no counters. */
static bool excuse_counters(const struct checkpoint *ours, struct checkpoint *offered,
                            struct error *err)
{
    struct checkpoint given = *offered;
    for (const struct tensor *own = ours->tensors; own < ours->tensors + ours->count; own++) {
        given.tensors = offered->tensors;
        if (own->role == ROLE_COUNTER && !checkpoint_find(&given, own->name) &&
            !checkpoint_add(offered, "", own->name, own->dtype, own->rank, own->shape, err))
            return false;
    }
    return checkpoint_sort(offered, err);
}

bool foreign_weights_take(struct checkpoint *ours, const struct checkpoint *theirs,
                          const struct layout *layout, const struct model *model, bool *new_head,
                          struct error *err)
{
    struct checkpoint *offered = checkpoint_create(err);
    bool taken = offered && take_tensors(layout, model, theirs, ours, offered, new_head, err) &&
                 excuse_counters(ours, offered, err);
    if (taken && !checkpoint_check_layout(offered, ours, err))
        taken = fail_within(err, "it does not fit %s", model->name);
    checkpoint_destroy(offered);
    return taken && checkpoint_check_finite(ours, err);
}
