#include "train/tensors.h"

#include <stdlib.h>

struct checkpoint *state_dict_create(const struct model_weights *weights, struct error *err)
{
    struct checkpoint *state_dict = checkpoint_create(err);
    bool made = state_dict != NULL;
    for (size_t i = 0; made && i < weights->count; i++) {
        const struct parameter *parameter = &weights->parameters[i];
        made = checkpoint_add(state_dict, "", parameter->name,
                              parameter->role == ROLE_COUNTER ? dtype_i64 : dtype_f32,
                              parameter->tensor->rank, parameter->tensor->shape, err);
        if (made)
            state_dict->tensors[i].role = parameter->role;
    }
    return checkpoint_keep_if(state_dict, made && checkpoint_allocate(state_dict, err));
}

bool layout_of_weights(struct layout *layout, const struct model_weights *weights,
                       struct error *err)
{
    *layout = (struct layout){state_dict_create(weights, err),
                              allocate(weights->count, sizeof *layout->entries, err),
                              .head = weights->head, .native_floats = weights->floats};
    if (!layout->state_dict || !layout->entries)
        return false;
    for (size_t i = 0; i < weights->count; i++)
        layout->entries[i] =
            (struct layout_entry){checkpoint_find(layout->state_dict, weights->parameters[i].name),
                                  weights->parameters[i].tensor->block,
                                  weights->parameters[i].tensor->role == TENSOR_FIXED};
    for (size_t block = 0; block <= layout->head; block++)
        layout->block_names[block] = weights->graph->blocks[block].text;
    return true;
}

void layout_release(struct layout *layout)
{
    checkpoint_destroy(layout->state_dict);
    free(layout->entries);
}

void shadow_export(struct checkpoint *checkpoint, const char *prefix,
                   const struct model_weights *weights, const float *array)
{
    for (size_t i = 0; i < weights->count; i++) {
        const struct parameter *parameter = &weights->parameters[i];
        const struct tensor *tensor = checkpoint_find_prefixed(checkpoint, prefix, parameter->name);
        if (tensor && parameter->role == ROLE_COUNTER)
            *(int64_t *)tensor->data = parameter->counter;
        else if (tensor)
            parameter_unpack(parameter, tensor->data, array + parameter->offset);
    }
}

void shadow_import(const struct checkpoint *checkpoint, const char *prefix,
                   const struct model_weights *weights, float *array)
{
    for (size_t i = 0; i < weights->count; i++) {
        struct parameter *parameter = &weights->parameters[i];
        const struct tensor *tensor = checkpoint_find_prefixed(checkpoint, prefix, parameter->name);
        if (tensor && parameter->role == ROLE_COUNTER)
            parameter->counter = *(const int64_t *)tensor->data;
        else if (tensor)
            parameter_pack(parameter, array + parameter->offset, tensor->data);
    }
}
