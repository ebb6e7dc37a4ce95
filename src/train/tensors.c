#include "train/tensors.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

static const struct dtype *dtype_of(const struct parameter *parameter)
{
    return parameter->role == ROLE_COUNTER ? dtype_i64 : dtype_f32;
}

static bool declare(struct checkpoint *checkpoint, const char *prefix,
                    const struct parameter *parameter, struct error *err)
{
    return checkpoint_add(checkpoint, prefix, parameter->name, dtype_of(parameter), parameter->rank,
                          parameter->shape, err);
}

struct checkpoint *state_dict_create(const struct network *network, struct error *err)
{
    struct checkpoint *state_dict = checkpoint_create(err);
    bool made = state_dict != NULL;
    for (size_t i = 0; made && i < network->parameter_count; i++)
        made = declare(state_dict, "", network->parameters[i], err);
    if (made && checkpoint_allocate(state_dict, err))
        return state_dict;
    checkpoint_destroy(state_dict);
    return NULL;
}

void state_dict_export(const struct network *network, struct checkpoint *state_dict)
{
    for (size_t i = 0; i < network->parameter_count; i++) {
        const struct parameter *parameter = network->parameters[i];
        void *data = checkpoint_find(state_dict, parameter->name)->data;
        if (parameter->role == ROLE_COUNTER)
            *(int64_t *)data = parameter->counter;
        else
            parameter_unpack(parameter, data, parameter->values);
    }
}

void state_dict_import(struct network *network, const struct checkpoint *state_dict)
{
    for (size_t i = 0; i < network->parameter_count; i++) {
        struct parameter *parameter = network->parameters[i];
        const void *data = checkpoint_find(state_dict, parameter->name)->data;
        if (parameter->role == ROLE_COUNTER)
            parameter->counter = *(const int64_t *)data;
        else
            parameter_pack(parameter, parameter->values, data);
    }
}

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

static const struct parameter *parameter_called(const struct network *network,
                                                const struct model *model, const char *name)
{
    for (size_t i = 0; i < network->parameter_count; i++) {
        const struct parameter *parameter = network->parameters[i];
        if (strcmp(parameter->name, name) == 0 ||
            (model->timm_name && strcmp(model->timm_name(parameter->name).text, name) == 0))
            return parameter;
    }
    return NULL;
}

/* Copies what fits into `ours`, and lists everything in `offered` as far as it differs. */
static bool take_tensors(const struct network *network, const struct model *model,
                         const struct checkpoint *theirs, struct checkpoint *ours,
                         struct checkpoint *offered, bool *new_head, struct error *err)
{
    for (size_t i = 0; i < theirs->count; i++) {
        const struct tensor *tensor = &theirs->tensors[i], *listed = tensor;
        const char *name = without_wrappers(tensor->name, model);
        const struct parameter *parameter = parameter_called(network, model, name);
        struct tensor *own = parameter ? checkpoint_find(ours, parameter->name) : NULL;
        if (own && tensor_same_shape(tensor, own) && tensor->dtype->kind == own->dtype->kind) {
            convert(own, tensor);
            listed = own;
        } else if (own && new_head && parameter->block == network_head(network) &&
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
static bool excuse_counters(const struct network *network, struct checkpoint *offered,
                            struct error *err)
{
    struct checkpoint given = *offered;
    for (size_t i = 0; i < network->parameter_count; i++) {
        const struct parameter *parameter = network->parameters[i];
        given.tensors = offered->tensors;
        if (parameter->role == ROLE_COUNTER && !checkpoint_find(&given, parameter->name) &&
            !declare(offered, "", parameter, err))
            return false;
    }
    return checkpoint_sort(offered, err);
}

bool state_dict_import_foreign(struct network *network, const struct model *model,
                               const struct checkpoint *checkpoint, bool *new_head,
                               struct error *err)
{
    struct checkpoint *ours = state_dict_create(network, err), *offered = checkpoint_create(err);
    if (ours)
        state_dict_export(network, ours);
    bool imported = ours && offered &&
                    take_tensors(network, model, checkpoint, ours, offered, new_head, err) &&
                    excuse_counters(network, offered, err) &&
                    (checkpoint_check_layout(offered, ours, err) ||
                     fail_within(err, "it does not fit %s", model->name)) &&
                    checkpoint_check_finite(ours, err);
    if (imported)
        state_dict_import(network, ours);
    checkpoint_destroy(ours);
    checkpoint_destroy(offered);
    return imported;
}

bool shadow_declare(struct checkpoint *checkpoint, const char *prefix,
                    const struct network *network, struct error *err)
{
    for (size_t i = 0; i < network->parameter_count; i++)
        if (network->parameters[i]->role == ROLE_PARAMETER &&
            !declare(checkpoint, prefix, network->parameters[i], err))
            return false;
    return true;
}

void shadow_export(struct checkpoint *checkpoint, const char *prefix, const struct network *network,
                   const float *array)
{
    for (size_t i = 0; i < network->parameter_count; i++) {
        const struct parameter *parameter = network->parameters[i];
        if (parameter->role == ROLE_PARAMETER)
            parameter_unpack(parameter, shadow_of(checkpoint, prefix, parameter),
                             array + parameter->offset);
    }
}

void shadow_import(const struct checkpoint *checkpoint, const char *prefix,
                   const struct network *network, float *array)
{
    for (size_t i = 0; i < network->parameter_count; i++) {
        const struct parameter *parameter = network->parameters[i];
        if (parameter->role == ROLE_PARAMETER)
            parameter_pack(parameter, array + parameter->offset,
                           shadow_of(checkpoint, prefix, parameter));
    }
}
