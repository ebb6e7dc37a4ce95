#include "train/foreign.h"

#include <string.h>

#include "checkpoint/any_format.h"
#include "checkpoint/slices.h"

static void convert(struct tensor *to, size_t to_first, const struct tensor *from,
                    size_t from_first, size_t total)
{
    for (size_t at = 0; at < total; at += 1024) {
        double piece[1024];
        size_t count = min_size(COUNT_OF(piece), total - at);
        dtype_decode(from->dtype, piece,
                     (const char *)from->data + (from_first + at) * (from->dtype->bits / 8), count);
        if (to->dtype == dtype_i64)
            *(int64_t *)to->data = fabs(piece[0]) < 0x1p62 ? (int64_t)piece[0] : 0;
        else
            dtype_encode(dtype_f32, (float *)to->data + to_first + at, piece, count);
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
            (model && model->timm_name && strcmp(model->timm_name(own).text, name) == 0))
            return &layout->entries[i];
    }
    return NULL;
}

/* An exported model's own names may begin as a wrapper's do, so those go only as far as need be. */
static const char *without_wrappers(const char *name, const struct layout *layout,
                                    const struct description *description)
{
    const struct model *model = model_find(description->model);
    const json_t *ties = json_object_get(description->graph, "ties");
    const char *const wrappers[] = {"module.", "_orig_mod.", "model.",
                                    model && model->saved_prefix ? model->saved_prefix : "module."};
    for (size_t i = 0; i < COUNT_OF(wrappers);)
        if (starts_with(name, wrappers[i]) && !checkpoint_find(layout->state_dict, name) &&
            !json_object_get(ties, name)) {
            name += strlen(wrappers[i]);
            i = 0;
        } else {
            i++;
        }
    return name;
}

/* The tensors with a row for each class: those of the last layer that mixes channels, and of any
 * batch norm or depthwise convolution after it. */
static const struct layout_entry *first_per_class(const struct layout *layout, size_t classes)
{
    const struct layout_entry *first = layout->entries + layout->state_dict->count;
    while (first > layout->entries &&
           (first[-1].tensor->rank == 0 || first[-1].tensor->shape[0] == classes)) {
        const struct tensor *tensor = (--first)->tensor;
        if (tensor->rank == 2 || (tensor->rank > 2 && tensor->shape[1] > 1))
            break;
    }
    return first;
}

static bool index_their_rows(struct new_head *head, struct error *err)
{
    if (!head->their_classes || json_equal(head->their_classes, head->classes))
        return true;
    head->their_rows = json_object();
    for (size_t row = 0; row < json_array_size(head->their_classes); row++)
        if (json_object_set_new(head->their_rows,
                                json_string_value(json_array_get(head->their_classes, row)),
                                json_integer((json_int_t)row)) != 0)
            return fail_memory(err);
    return true;
}

/* False unless their list of classes describes this tensor: it may have outlived an edit. */
static bool take_rows(struct new_head *head, struct tensor *own, const struct tensor *theirs)
{
    if (!head->their_rows || !fits_but_for_outputs(theirs, own) ||
        theirs->shape[0] != json_array_size(head->their_classes) ||
        theirs->dtype->kind != own->dtype->kind)
        return false;
    const size_t width = own->count / own->shape[0];
    for (size_t row = 0; row < own->shape[0]; row++) {
        const json_t *from = json_object_get(head->their_rows,
                                             json_string_value(json_array_get(head->classes, row)));
        if (from)
            convert(own, row * width, theirs, (size_t)json_integer_value(from) * width, width);
    }
    head->outcome = HEAD_MATCHED;
    return true;
}

/* Copies what fits into `ours`, and lists everything in `offered` as far as it differs. */
static bool take_tensors(const struct layout *layout, const struct description *description,
                         const struct checkpoint *theirs, struct checkpoint *ours,
                         struct checkpoint *offered, struct new_head *head, struct error *err)
{
    const struct layout_entry *per_class =
        head ? first_per_class(layout, json_array_size(head->classes)) : NULL;
    for (size_t i = 0; i < theirs->count; i++) {
        const struct tensor *tensor = &theirs->tensors[i], *listed = tensor;
        const char *name = without_wrappers(tensor->name, layout, description);
        if (json_object_get(json_object_get(description->graph, "ties"), name))
            continue;
        const struct layout_entry *entry =
            entry_called(layout, model_find(description->model), name);
        struct tensor *own = entry ? checkpoint_find(ours, entry->tensor->name) : NULL;
        if (own && head && entry >= per_class && take_rows(head, own, tensor)) {
            listed = own;
        } else if (own && tensor_same_shape(tensor, own) &&
                   tensor->dtype->kind == own->dtype->kind) {
            convert(own, 0, tensor, 0, own->count);
            listed = own;
        } else if (own && head && (entry >= per_class || entry->block == layout->head) &&
                   !tensor_same_shape(tensor, own) && fits_but_for_outputs(tensor, own)) {
            head->outcome = HEAD_PASSED_OVER;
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
                          const struct layout *layout, const struct description *description,
                          struct new_head *head, struct error *err)
{
    struct checkpoint *offered = checkpoint_create(err);
    bool taken = offered && (!head || index_their_rows(head, err)) &&
                 take_tensors(layout, description, theirs, ours, offered, head, err) &&
                 excuse_counters(ours, offered, err);
    if (taken && !checkpoint_check_layout(offered, ours, err))
        taken = fail_within(err, "it does not fit %s",
                            description->graph ? "the exported graph" : description->model);
    checkpoint_destroy(offered);
    return taken && checkpoint_check_finite(ours, err);
}

bool foreign_weights_load(const char *path, const struct layout *layout,
                          const struct description *description, struct error *err)
{
    struct checkpoint *file = checkpoint_load(path, err);
    const bool taken =
        file && (foreign_weights_take(layout->state_dict, file, layout, description, NULL, err) ||
                 fail_within(err, "%s", path));
    checkpoint_destroy(file);
    return taken;
}
